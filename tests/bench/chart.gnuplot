# SPDX-License-Identifier: GPL-2.0
#
# Draws chart.data, from report.py, as chart.svg.

stats 'chart.data' using 2 nooutput
set terminal svg size 760, 110 + 24 * STATS_records font 'sans-serif,13' background 'white'
set output 'chart.svg'

set title 'Instructions of the whole target, by disk, workload and depth (less is better)'
set key below
set border 1
set tics nomirror scale 0
set grid xtics
set xrange [0:(STATS_max > 1 ? STATS_max : 1) + 0.1]
set yrange [STATS_records - 0.4:-0.6]
set arrow from 1, graph 0 to 1, graph 1 nohead linecolor 'gray40'
set style fill solid noborder

plot 'chart.data' using ($2 / 2):0:($2 / 2):(0.35):ytic(1) with boxxyerror \
		linecolor '#2b6a99' title 'Rust over C', \
	'' using (0):0:(sprintf('%.2f', $2)) with labels left offset 0.3, 0 \
		textcolor 'white' notitle, \
	'' using 3:0 with points pointtype 7 pointsize 0.6 linecolor '#c8501e' \
		title 'C over C (noise)'
