# Turns the results that compare.sh has collected into tables in Markdown.

def median: sort | .[length / 2 | floor];
def rounded($digits): pow(10; $digits - 1 - (log10 | floor)) as $scale | . * $scale | round
    | if $scale >= 1 then . / $scale else . * (1 / $scale | round) end;
def times: (. * 100 | round) as $all | "\($all / 100 | floor).\(100 + $all % 100 | tostring[1:])x";
def bytes: if . >= 1048576 then "\(. / 1048576) MiB" elif . >= 1024 then "\(. / 1024) KiB"
    else "\(.) B" end;
def figure: .median as $value
    | if .unit != "ns" then "\($value | rounded(3)) \(.unit)"
      else [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]]
          | first(.[] | select($value >= .[0] or .[0] == 1))
          | "\($value / .[0] | rounded(3)) \(.[1])" end;

def name: .contestant | sub("^job:"; "") | sub(",.*"; "");
def is_job: .contestant | startswith("job:");
def is_floor: .contestant | startswith("floor:");

# Round by round, since the machine drifts.
def speedup_over($peer): .unit as $unit | [.rounds, $peer.rounds] | transpose
    | map(if $unit == "ns" then .[1] / .[0] else .[0] / .[1] end) | median;

# Of results for the same work: weft's, and the peer over which its speed-up is least.
def duel: first(.[] | select(name == "weft")) as $weft
    | map(select(name != "weft") | . as $peer | {$weft, $peer, speedup: ($weft | speedup_over($peer))})
    | min_by(.speedup) // empty;
def cells: "\(.weft | figure) | \(.peer | "\(name) \(figure)") | \(.speedup | times)";

def table($heads; rows): [rows] | select(length > 0)
    | "| \($heads | join(" | ")) |", "|\($heads | map("---|") | add)", (.[] | "| \(.) |"), "";
def place: {shm: "Local", tcp: "TCP", veth: "veth"}[.link];
def of($part; $link; $test; $size):
    map(select([.part, .link, .test, .size] == [$part, $link, $test, $size]));

def headline: table(["Work", "weft", "Provider", "Speed-up", "Open MPI on weft", "On the best other",
        "Speed-up"];
    (["shm", "latency", 8], ["shm", "latency", 4096], ["shm", "latency", 65536], ["shm", "rate", 8],
        ["shm", "bandwidth", 65536], ["shm", "bandwidth", 1048576], ["shm", "duplex", 1048576],
        ["shm", "fetch-add", 8],
        (("tcp", "veth") as $link
            | [$link, "latency", 8], [$link, "rate", 8], [$link, "bandwidth", 1048576]))
        as [$link, $test, $size]
    | of("headline"; $link; $test; $size) | select(length > 0)
    | "\(.[0] | place), \($size | bytes) \($test)"
        + " | \(map(select(is_job | not) | select(name != "sm2" and (is_floor | not))) | duel | cells)"
        + " | \(map(select(is_job)) | (duel | cells) // " | |")");

def floors: table(["8 B latency", "Floor", "weft over the floor"];
    of("headline"; "shm", "tcp"; "latency"; 8) | map(select(is_job | not))
    | map(select(is_floor or name == "weft")) | duel
    | "\(.weft | place) | \(.peer | figure) | \(1 / .speedup | times)");

# Such as "1 B to 8 B, 1 KiB".
def spans: reduce .[] as $size ([];
        if length > 0 and .[-1][1] * 2 == $size then .[-1][1] = $size else . + [[$size, $size]] end)
    | map(unique | map(bytes) | join(" to ")) | join(", ");
def sweep: group_by(.size) | map(duel)
    | "\(map(.speedup) | "\(min | times) to \(max | times)")"
        + " | \(map(select(.speedup < 0.95).weft.size) | spans)";
def sizes: table(["Work", "Buffers", "Direct", "Behind at", "Under Open MPI", "Behind at"];
    map(select(.part == "sizes")) | .[] |= (. as $result
        | .rank = (["latency", "bandwidth", "exchange", "duplex"] | index($result.test)))
    | group_by([.link, .rank, .fresh])[]
    | "\(.[0] | "\(place), \(.test) | \(if .fresh then "fresh" else "reused" end)")"
        + " | \(map(select(is_job | not)) | sweep) | \(map(select(is_job)) | sweep)");

def costs: table(["Condition", "Without", "With", "Time, as a multiple"];
    (map(select(.part == "silent" or .part == "threading")) | group_by([.part, .link, .test])[]),
        (map(select(.part == "passive")) | group_by(.link)[]) | .
        as [$plain, $other]
    | "\($plain | place), 8 B \(if $plain.part == "silent"
            then "latency beside \($other.peers) silent peers"
            elif $plain.part == "passive" then "fetch-add at a target that computes"
            else "\($plain.test) under `FI_THREAD_SAFE`" end)"
        + " | \($plain | figure) | \($other | figure) | \($plain | speedup_over($other) | times)");

def mpich: table(["MPICH 5", "On weft", "On the provider", "Speed-up"];
    map(select(.part == "mpich")) | group_by([.link, .test == "bandwidth", .size])[]
    | "\(.[0] | "\(place), \(.size | bytes) \(.test)") | \(duel | cells)");

def crowd: table(["8 ranks", "Open MPI on weft", "On its own shared memory", "Speed-up"];
    map(select(.part == "crowd")) | group_by(.test)[] | "\(.[0].test) | \(duel | cells)");

headline, floors, sizes, costs, mpich, crowd
