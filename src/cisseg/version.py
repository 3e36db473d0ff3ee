"""Apart from the package's root, which any module can then do without."""

__version__ = "0.2.0"
