"""The speckle filter for a stack of dates.

What lasts is found in the dates' mean, which has little speckle. Each date is divided by that, and the ratio is
filtered: the idea of RABASAR (Zhao et al., 2019). The ratios of all dates also tell where the ground's edges are.
"""
