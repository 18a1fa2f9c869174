"""Where pixels lie in the world.

A grid is one immutable value, a `MapGrid` or a `VolumeGrid`. It is recovered from an array's coordinates whenever it is
needed, so a slice, a flip or another library's edit never leaves it stale.
"""
