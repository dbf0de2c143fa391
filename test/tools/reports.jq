# Makes up the reports of jobs for joined_reports.sh. A process is known by its number, which is its
# rank plus 100000 for each job before its own.

def id: "0000000000000000\(.)" | .[-16:];
def peer: {address: null, name: "weft://\(id)@192.0.2.1:1", pid: null, rank: null, host: null};

# process(NUMBER; JOB_SIZE): a rank of Open MPI on weft's pml, which polls and has posted nothing.
def process($number; $size): {
    pid: ($number + 1), command: "solver", rank: ($number % 100000), host: "node\($number % 100000)",
    job: "job\($number / 100000 | floor)", job_size: $size, mpi: "openmpi-pml-weft",
    id: ($number | id), context: 0, links: [], peers: [],
    waiting: {activity: "waiting", first_peer: null, receive_count: 0, message_count: 0,
              send_count: 0, receives: [], messages: [], sends: [], collectives: []}};

# These add to a process. The source of a receive is null for any.
def receives($from; $tag): .waiting.receive_count += 1 | .waiting.receives +=
    [{kind: "tagged", peer: (if $from then $from | peer else null end), size: 4, tag: $tag, ignore: "0x0"}];
def receives($from): receives($from; "0x7");
def sends($to): .waiting.send_count += 1 | .waiting.sends += [{kind: "tagged", peer: ($to | peer), size: 4}];
def holds_up($from): .waiting.message_count += 1 | .waiting.messages +=
    [{kind: "tagged", peer: ($from | peer), size: 4, tag: "0x9", holds_up_sender: true}];
def is_in($operation; $key; $from): receives($from) | .waiting.receives[-1].kind = "collective"
    | .waiting.collectives += [{operation: $operation, group: "0x1", member_count: 2, key: $key}];
def has_counted($other; $sent; $received): .peers += [($other | peer) + {link: "tcp", context: 0,
    connected: true, counters: {messages_sent: $sent, messages_received: $received}}];
def computes: .waiting.activity = "away";

def report: {weft_stat: "1.0", format: 1, endpoints: .};
