__version__ = "0.2.0"  # As in CMakeLists.txt. The binary refuses a package of another release.
