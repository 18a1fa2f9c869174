"""What spdflow offers: its verbs, their options, and the forms of data that they take and give.

Nothing here imports NumPy, so the command line can describe itself at once.
"""
