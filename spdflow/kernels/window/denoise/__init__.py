"""The default filter, which removes only what noise explains: `tensors.py` for diffusion, `speckle.py` for the rest."""
