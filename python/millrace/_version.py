__version__ = "0.1.0"  # As in CMakeLists.txt. The binary refuses a package of another release.
