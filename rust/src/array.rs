use crate::error::{Error, Result};
use crate::handle::{filled, slice_at};
use crate::sys;
use std::{ffi::c_void, marker::PhantomData, ptr};

/// The bits of a half-precision float.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Float16(pub u16);

/// The bits of the high half of an `f32`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BFloat16(pub u16);

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that an array can hold. None has padding, and all but `bool` allow any bits.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The name of the type in a stream.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($name:ident: $element:ty,)*) => {
        /// An element type. A complex number is its real part followed by its imaginary part.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($element), "`")] $name,)*
        }
        const DTYPES: &[DType] = &[$(DType::$name),*];
        $(
            impl sealed::Sealed for $element {}
            impl Element for $element {
                const DTYPE: DType = DType::$name;
            }
        )*
    };
}

// The order is that of the C constants.
dtypes! {
    UInt8: u8,
    Int8: i8,
    UInt16: u16,
    Int16: i16,
    UInt32: u32,
    Int32: i32,
    UInt64: u64,
    Int64: i64,
    Float16: Float16,
    Float32: f32,
    Float64: f64,
    Complex64: [f32; 2],
    Complex128: [f64; 2],
    BFloat16: BFloat16,
    Bool: bool,
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    /// Ordinary memory.
    #[default]
    Host,
    /// Host memory that kernels can read at the same address.
    Pinned,
    /// A GPU's memory, of which there are pointers but no slices.
    Device,
}

/// The element type and the row-major shape of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayType {
    /// The type of each element.
    pub dtype: DType,
    /// Up to 16 lengths. It is empty for a scalar.
    pub shape: Vec<u64>,
}

impl ArrayType {
    /// Describes an array of `T`.
    pub fn of<T: Element>(shape: &[u64]) -> Self {
        Self {
            dtype: T::DTYPE,
            shape: shape.to_vec(),
        }
    }

    pub(crate) fn to_raw(&self, memory: Memory) -> Result<sys::Array> {
        sys::Array::new(ptr::null(), self.dtype, &self.shape, memory)
    }
}

impl sys::Array {
    pub(crate) fn new(
        data: *const c_void,
        dtype: DType,
        lengths: &[u64],
        memory: Memory,
    ) -> Result<Self> {
        let axes = lengths.len();
        let mut shape = [0; sys::MOST_AXES];
        shape
            .get_mut(..axes)
            .ok_or_else(|| Error::Input(format!("an array may have 16 axes, not {axes}")))?
            .copy_from_slice(lengths);
        Ok(Self {
            data,
            dtype: dtype as u32,
            memory: memory as u32,
            axes: axes as u64,
            shape,
        })
    }

    pub(crate) fn dtype(&self) -> Result<DType> {
        let unknown = || {
            Error::Failed(format!(
                "type {} needs a later release of this crate",
                self.dtype
            ))
        };
        DTYPES.get(self.dtype as usize).copied().ok_or_else(unknown)
    }

    pub(crate) fn memory(&self) -> Memory {
        match self.memory {
            0 => Memory::Host,
            1 => Memory::Pinned,
            _ => Memory::Device,
        }
    }

    pub(crate) fn shape(&self) -> &[u64] {
        &self.shape[..self.axes as usize]
    }

    pub(crate) fn bytes(&self) -> Result<usize> {
        // SAFETY: The function reads only the type and the shape.
        unsafe { filled(|bytes, _| sys::headrace_array_bytes(self, bytes)) }
    }

    /// Returns the size of `count` such arrays, which the CPU must be able to read.
    pub(crate) fn host_bytes(&self, count: usize) -> Result<usize> {
        if self.memory() == Memory::Device {
            return Err(Error::Input(
                "device memory has no slices; use its pointer".into(),
            ));
        }
        Ok(self.bytes()? * count)
    }

    /// Checks that `count` such arrays can be a slice of `T`, and returns its length.
    ///
    /// # Safety
    /// `data` must point to that many initialised arrays, in the kind of memory that is stated.
    pub(crate) unsafe fn slice_len<T: Element>(&self, count: usize) -> Result<usize> {
        let (dtype, bytes) = (self.dtype()?, self.host_bytes(count)?);
        if dtype != T::DTYPE {
            return Err(Error::Input(format!(
                "the array holds {dtype:?}, not {:?}",
                T::DTYPE
            )));
        }
        if bytes > 0 && !self.data.cast::<T>().is_aligned() {
            return Err(Error::Failed(format!(
                "the array is not aligned for {dtype:?}; read its bytes"
            )));
        }
        if dtype == DType::Bool {
            // SAFETY: The caller promises it, and the memory is the host's.
            let flags = unsafe { slice_at(self.data.cast::<u8>(), bytes) };
            if flags.iter().fold(0, |all, flag| all | flag) > 1 {
                return Err(Error::Failed(
                    "a bool in the array is neither 0 nor 1; read its bytes".into(),
                ));
            }
        }
        Ok(bytes / size_of::<T>())
    }
}

/// A read-only view of a dense array: a part of a frame, or your own data for a message.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    raw: sys::Array,
    borrowed: PhantomData<&'a [u8]>,
}

// SAFETY: It is a shared borrow of plain numbers.
unsafe impl Send for Array<'_> {}
// SAFETY: Likewise.
unsafe impl Sync for Array<'_> {}

impl<'a> Array<'a> {
    /// Views a slice, which must have as many elements as the shape, and at most 1 GiB.
    pub fn new<T: Element>(data: &'a [T], shape: &[u64]) -> Result<Self> {
        let raw = sys::Array::new(data.as_ptr().cast(), T::DTYPE, shape, Memory::Host)?;
        if raw.bytes()? != size_of_val(data) {
            return Err(Error::Input(format!(
                "{} elements do not have the shape {shape:?}",
                data.len()
            )));
        }
        Ok(Self {
            raw,
            borrowed: PhantomData,
        })
    }

    /// Views memory of any kind, such as a GPU's.
    ///
    /// # Safety
    /// `data` must point to an initialised array of that type in that kind of memory, which nothing
    /// changes or frees during `'a`.
    pub unsafe fn from_ptr(data: *const c_void, array: &ArrayType, memory: Memory) -> Result<Self> {
        Ok(Self {
            raw: sys::Array {
                data,
                ..array.to_raw(memory)?
            },
            borrowed: PhantomData,
        })
    }

    /// # Safety
    /// As for `from_ptr`.
    pub(crate) unsafe fn from_raw(raw: sys::Array) -> Result<Self> {
        raw.dtype()?;
        Ok(Self {
            raw,
            borrowed: PhantomData,
        })
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        DTYPES[self.raw.dtype as usize]
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[u64] {
        self.raw.shape()
    }

    /// Where the array is.
    pub fn memory(&self) -> Memory {
        self.raw.memory()
    }

    /// The first element, as a device pointer if the array is in device memory.
    pub fn as_ptr(&self) -> *const c_void {
        self.raw.data
    }

    /// The elements. It fails for device memory, for another type than `T`, and for a `bool` that
    /// a peer has made neither 0 nor 1.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        // SAFETY: The array is borrowed for 'a, and `slice_len` checks all else.
        unsafe { Ok(slice_at(self.raw.data.cast(), self.raw.slice_len::<T>(1)?)) }
    }

    /// The bytes, whatever their type. It fails for device memory.
    pub fn as_bytes(&self) -> Result<&'a [u8]> {
        // SAFETY: The array is borrowed for 'a, and is in the host's memory.
        unsafe { Ok(slice_at(self.raw.data.cast(), self.raw.host_bytes(1)?)) }
    }
}
