# Latency and bandwidth against size, from the file named by `points`. Its columns are link, test,
# contestant, size and median.
set terminal svg size 1000,760 font "sans,12" background "white"
set multiplot layout 2,2
set logscale x 2
set xrange [1:2**26]
set xtics ("1 B" 1, "32 B" 2**5, "1 KiB" 2**10, "32 KiB" 2**15, "1 MiB" 2**20, "32 MiB" 2**25)
set grid linecolor "#d0d0d0"
set key top left reverse Left

rows(link, test, who) = sprintf("< awk '$1 == \"%s\" && $2 == \"%s\" && $3 == \"%s\"' %s", \
    link, test, who, points)
is_job(who) = who[1:4] eq "job:"
caption(who) = is_job(who) ? "Open MPI on " . who[5:*] : who
is_weft(who) = strstrt(who, "weft") > 0
shade(who) = is_weft(who) ? "#d55e00" : who eq "sm2" ? "#999999" : who eq "job:ob1" ? "#009e73" \
    : who eq "job:ucx" ? "#000000" : "#0072b2"

do for [link in "shm tcp"] {
    place = link eq "shm" ? "Shared memory" : "TCP on loopback"
    field = "weft " . (link eq "shm" ? "shm sm2" : "tcp") . " job:weft job:ob1 job:ucx"
    do for [test in "latency bandwidth"] {
        if (test eq "latency") {
            set title place . ": latency in microseconds"
            set logscale y 10
            scale = 1000.0
        } else {
            set title place . ": bandwidth in GB/s"
            unset logscale y
            scale = 1.0
        }
        plot for [who in field] rows(link, test, who) using 4:($5 / scale) with lines \
            linecolor rgb shade(who) linewidth (is_weft(who) ? 2.5 : 1.5) \
            dashtype 1 + is_job(who) title caption(who)
    }
}
unset multiplot
