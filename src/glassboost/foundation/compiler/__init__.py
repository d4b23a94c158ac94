"""From a kernel's source to machine code that can be stored, shipped and called.

Numba translates Python to LLVM's language (`lowering`). We add an entry point (`entries`), have
LLVM build one object file for a level of CPUs (`levels`, `linking`), and store it (`cache`).
Numba's own cache would tie that code to one CPU model, one path and one modification time.
"""
