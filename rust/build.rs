//! Finds libheadrace_client.so, in `HEADRACE_LIB_DIR` or else with pkg-config.

use std::{env, path::Path, process::Command};

fn ask_pkg_config() -> Option<String> {
    let output = Command::new("pkg-config")
        .args(["--variable=libdir", "headrace-client"])
        .output()
        .ok()?;
    let folder = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| folder.trim().to_owned())
}

fn main() {
    for variable in ["HEADRACE_LIB_DIR", "PKG_CONFIG_PATH"] {
        println!("cargo:rerun-if-env-changed={variable}");
    }
    let folder = env::var("HEADRACE_LIB_DIR")
        .ok()
        .or_else(ask_pkg_config)
        .expect(
            "cannot find libheadrace_client.so; set HEADRACE_LIB_DIR to its folder, \
         or add the folder of headrace-client.pc to PKG_CONFIG_PATH",
        );
    let library = Path::new(&folder).join("libheadrace_client.so");
    assert!(
        library.is_absolute() && library.exists(),
        "cannot use {}; set HEADRACE_LIB_DIR to the absolute path of the library's folder",
        library.display()
    );
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=dylib=headrace_client");
    // Cargo applies this only to the crate's own tests and examples.
    println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
    println!("cargo:lib_dir={folder}");
}
