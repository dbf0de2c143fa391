#!/usr/bin/env bash
# Shows that the simulator can fail: breaks the engine, one way at a time, in a copy of one
# source file, and requires the simulator's quick set of seeds to catch each.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

unset WEFT_TEST_SEED WEFT_TEST_SEEDS
read -ra compiler <<<"${CXX:-c++} -std=c++20 -pthread -O1 $(pkg-config --cflags libfabric)"
read -ra libraries <<<"$(pkg-config --libs libfabric libsodium hwloc cmocka) -latomic"

# The linker can take a changed file in place of the library's only if that has an object of its own.
whole=$scratch/whole
WEFT_UNMERGED='^prov/weft/(engine|wire)/' "$util/scripts/build.sh" "$whole" CXXFLAGS=-O1 -- test/engine_test

# build_with FILE OLD NEW: changes the first OLD.
build_with() {
    local text
    text=$(<"$top/prov/weft/$1")
    [[ $text == *"$2"* ]] || die "prov/weft/$1 no longer has: $2"
    printf '%s\n' "${text/"$2"/"$3"}" >changed.cc
    "${compiler[@]}" -I"$top/include" -I"$top/prov/weft" -c changed.cc
    "${compiler[@]}" -o simulator changed.o "$whole"/test/sim/*.o "$whole/test/.libs/libsupport.a" \
        "$whole/prov/weft/.libs/libcore.a" "${libraries[@]}"
}

# simulate PROGRAM: stops at the first group of cases that fails.
simulate() {
    local part
    for part in whatever_goes_wrong kept_for_replay backlog idle_peers bulk_transfer; do
        "$1" $part >said 2>&1 || return
    done
}

# try_mutant FAULT FILE OLD NEW: leaves the file "caught" if it is.
try_mutant() {
    build_with "${@:2}"
    if simulate ./simulator; then
        echo "SURVIVED: $1"
    else
        touch caught
        echo "caught: $1: $(grep -m 1 -E 'expected|WEFT_TEST_SEED|signal|running' said)"
    fi
    rm simulator
}

# mutant FAULT FILE OLD NEW: tries it in a folder of its own, once a core is free.
mutants=0
mutant() {
    ((mutants++ < $(nproc))) || wait -n || true
    mkdir "mutant$mutants"
    (cd "mutant$mutants" && try_mutant "$@") &
}

simulate "$whole/test/engine_test" || die "the simulator fails with nothing broken: $(<said)"

# ---- Replay

rewind='peer.outbox.rewind(position);'
mutant 'nothing is replayed' engine/engine.cc "$rewind" ''
mutant 'all that is unacknowledged is replayed' engine/engine.cc \
    "$rewind" 'peer.outbox.rewind(peer.outbox.released());'
mutant 'replay starts one byte late' engine/engine.cc \
    "$rewind" 'peer.outbox.rewind(std::min(position + 1, peer.outbox.sent()));'
mutant 'replay starts at the beginning of a block' wire/outbox.cc \
    'sent_in_sending_ = released_in_oldest_;' 'sent_in_sending_ = 0;'
mutant 'a frame that was cut is forgotten' engine/engine.cc \
    "$rewind" "$rewind peer.inbound.phase = Inbound::Phase::between_frames;"
mutant 'resuming completes writes whose denial was lost' engine/engine.cc \
    "$rewind" "$rewind initiator_.on_acknowledged(peer, position);"
mutant 'a goodbye that was lost is not repeated' engine/engine.cc \
    "$rewind" "if (!peer.closing.is_output_closed) $rewind"
mutant 'bytes that landed are not counted' engine/engine_parser.cc 'peer.inbound.processed += size;' ''
mutant 'what is sent is not kept' engine/msg/sender.cc 'if (peer.link.is_lossless)' 'if (true)'
mutant 'a buffer is given back while replay may need it' engine/msg/sender.cc \
    '(!is_copied && !copies_late && !peer.link.is_lossless)' 'false'
mutant 'a late copy is never made' engine/msg/sender.cc 'peer.outbox.stop_borrowing(send);' ''
mutant 'what is kept is never acknowledged' engine/engine.cc \
    '+ peer.link.ack_interval' '+ peer.link.ack_interval * 1024'
mutant 'what is kept has no bound' engine/dispatcher.cc \
    'if (!half.has_room(peer, request))' 'if (false)'

# ---- The direct path

mutant 'a direct access overtakes the stream' engine/dispatcher.cc '!has_caught_up(peer)' 'false'
mutant 'the stream overtakes a direct access' engine/dispatcher.cc \
    '|| !peer.pending.direct.empty())' '|| (request.index() == 0 && !peer.pending.direct.empty()))'
mutant 'direct accesses are repeated last' engine/dispatcher.cc \
    'pending.queue.push_front(' 'pending.queue.push_back('
mutant 'a direct write in doubt is repeated' engine/dispatcher.cc 'unrepeatable = count;' ';'
mutant 'a direct write that is done is repeated' engine/dispatcher.cc 'op.fate = Fate::done;' ';'
mutant 'a read is repeated after a later write' engine/dispatcher.cc \
    'count <= unrepeatable' 'count <= unrepeatable && !(op.flags() & FI_READ)'
mutant 'a break forgets direct accesses' engine/engine.cc 'dispatcher_.recall(peer);' ''

# ---- Bulk data

fetcher=engine/bulk/fetcher.cc lender=engine/bulk/lender.cc
mutant 'a range that fails counts as fetched' $fetcher 'has_succeeded ? end_range' 'true ? end_range'
mutant 'a range that is cut is not fetched again' $fetcher 'peer.fetcher.on_path_.for_each(give_back);' ''
mutant 'a path goes on after its peer has ended' $fetcher 'path->withdraw();' ';'
mutant 'a read lands after its region has closed' $fetcher 'peer.bulk_path->cancel(range);' ';'
mutant 'a chunk lands after its region has closed' $fetcher 'range.into = {};' ';'
mutant 'the FIN does not wait for every range' $fetcher 'fetch.ranges.empty() && fetch.next' 'fetch.next'
mutant 'a range is read from the start of its payload' $fetcher 'address + range.offset' 'address'
mutant 'writes do not take turns' $fetcher '(uses_path ? state.turns_ : state.turns_on_path_) > 0' 'false'
mutant 'a write on the stream overtakes one on the path' $fetcher ': state.turns_on_path_) > 0' ': 0) > 0'
mutant 'a revocation counts as success' $fetcher 'range->fetch.denial = frame;' ''
mutant 'a head overtakes an earlier payload' $lender 'would_overtake ||' ''
mutant 'a chunk ignores its offset' $lender 'rest.skip(range.offset);' ''
mutant 'the path still reads a closed region' $lender 'peer.bulk_path->revoke(loan.id);' ';'
mutant 'the stream still reads a closed region' $lender 'if (loan.revoked != Denial::none)' 'if (false)'
mutant 'replay still reads a closed region' $lender 'peer.outbox.stop_borrowing(&loan);' ''
mutant 'a message overtakes a long write' engine/dispatcher.cc \
    'long_reads > 0 || peer.blockers.long_writes > 0' 'long_reads > 0'
mutant 'a goodbye overtakes a payload' engine/engine.cc '!peer.owes_payload() &&' ''
mutant 'a head that came early is dropped' engine/msg/receiver_rendezvous.cc \
    'Cursor{incoming.destination}.write({message.large.get(), message.stored});' ''

# ---- Credit

mutant 'credit is not spent' engine/msg/sender.cc 'peer.sender.credit -= size;' ';'
mutant 'credit is not needed' engine/msg/sender.cc \
    'std::min(peer.link.eager_max, peer.sender.credit)' 'peer.link.eager_max'
mutant 'a grant is announced again' engine/engine.cc 'peer.ack.grant = 0;' ''
mutant 'a reset forgets a grant' engine/engine.cc "$rewind" "$rewind peer.ack.grant = 0;"
mutant 'resuming grants credit out of nothing' engine/engine.cc \
    "$rewind" "$rewind peer.sender.credit += 1;"
mutant 'credit is never topped up' engine/msg/budget.cc \
    'size < least_grant ||' 'peer.count(Counter::messages_received) > 0 ||'
mutant 'a dead peer keeps its credit' engine/msg/budget.cc \
    'take_back(peer, peer.receiver.credit.remaining);' \
    'granted_ -= std::exchange(peer.receiver.credit.remaining, 0);'
mutant 'idle credit is never recalled' engine/msg/budget.cc 'granted_ > total_ / 4' 'false'
mutant 'credit that is returned is used too' engine/msg/sender.cc 'peer.sender.credit -= spare;' ''
mutant 'a message that is received is not refunded' engine/msg/receiver.cc \
    'budget_.refund(message.charge);' ''
mutant 'an RTS is answered past the budget' engine/msg/receiver_rendezvous.cc \
    'rest > budget_.free()' 'false'
mutant 'a head needs no credit' engine/msg/sender_rendezvous.cc 'peer.sender.credit -= loan.staged;' ''
mutant 'an inject without credit counts as a short message' engine/msg/sender.cc \
    '!has_credit && covered < size' 'false'

# ---- The backlog

mutant 'no sender is held back' engine/msg/backlog.cc 'batch == 0 &&' 'false &&'
mutant 'no overcommit is allowed' engine/msg/backlog.cc 'need == Need::likely' 'false'
mutant 'waiting through a third is no need' engine/msg/backlog.cc 'need == Need::possible' 'false'
mutant 'a slow receiver counts as stuck' engine/msg/backlog.cc 'peer.receiver.backlog.idle_reviews = 0;' ''

# ---- Subflows

mutant 'the primary is striped before the receipt' wire/stripe_writer.cc \
    '|= is_plain_ || awaits_receipt_' '|= is_plain_'
mutant 'a stripe has left before the map has' wire/stripe_writer.cc '!map_.has_sent(run.map_end)' 'false'
mutant 'the first stripe overtakes the primary' wire/stripe_reader.cc \
    'stripe.position > position_)' 'stripe.position > position_ + 1)'

# ---- Order and completion

mutant 'an entry overtakes an earlier payload' engine/msg/receiver_rendezvous.cc \
    'expect_payload(incoming.envelope);' ';'
mutant 'a fence does not wait for earlier matches' engine/msg/sender.cc \
    'peer.sender.match_fence_ == &send && peer.sender.awaits_matches_' 'false'
mutant 'a send completes in the outbox' engine/msg/sender.cc \
    'on_transmitted(peer, peer.outbox.sent());' 'on_transmitted(peer, peer.outbox.end());'

# ---- Death

mutant 'accesses to a dead peer never end' engine/engine.cc 'initiator_.on_lost(peer);' ''
mutant 'receives directed at a dead peer never end' engine/msg/receiver.cc \
    'if (!peer.fails_receives)' 'if (true)'
mutant 'a death fails the receives of other peers' engine/msg/receiver.cc \
    'posted.pattern.source == peer.origin' 'posted.pattern.source'

wait
caught=$(find mutant* -name caught | wc -l)
((caught == mutants)) || die "only $caught of $mutants faults were built and caught"
