# The Python package. In the build folder it is the extension beside links to the sources, so edits need no build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
