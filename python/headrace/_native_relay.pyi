from collections.abc import Sequence

class Relay:
    def __init__(
        self,
        file: str,
        text: str | None,
        changes: Sequence[str],
        save: str,
        force: bool,
        duration: float | None,
        private_token: str,
    ) -> None: ...
    def address(self) -> str | None: ...
    def stop(self) -> None: ...
    def wait(self, seconds: float, /) -> str | None: ...
