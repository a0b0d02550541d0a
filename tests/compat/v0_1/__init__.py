"""Release 0.1, which is commit 9826160."""
