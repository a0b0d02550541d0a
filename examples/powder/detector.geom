; Two Jungfrau modules with a gap of 40 pixels. The upper one is mounted upside down.
res = 13333.3
min_fs = 0
max_fs = 1023

lower/min_ss = 0
lower/max_ss = 511
lower/fs = x
lower/ss = y
lower/corner_x = -512
lower/corner_y = -532

upper/min_ss = 512
upper/max_ss = 1023
upper/fs = -x
upper/ss = -y
upper/corner_x = 512
upper/corner_y = 532
