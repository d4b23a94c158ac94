"""Cuts and bins that are taken again for each tree, under that tree's row weights.

Only the columns that have `max_bin` bins are cut again. The others already have a bin for each
value. A row keeps a weight above 0 in every tree unless the matrix gives it none. So each column
keeps its number of bins, its floor and its last cut, and histograms keep their layout.
"""
