// The strands to one peer, which share one fate, and what has arrived on them.
#pragma once

#include "base/counters.h"
#include "link/verbs/strand.h"

namespace weft::verbs {

class Braid : public ListHook<> {
public:
    // It puts itself on `agenda` when there is news.
    Braid(List<Braid>& agenda, LinkCounters& counters)
        : ListHook{}, agenda_(agenda), counters_(counters)
    {}
    ~Braid();
    Braid(const Braid&) = delete;
    Braid& operator=(const Braid&) = delete;

    LinkCounters& counters() const { return counters_; }

    // By their places.
    std::span<const std::unique_ptr<Strand>> strands() const { return strands_; }
    Strand& first() const { return *strands_.front(); }
    Strand& add_strand(Rail& rail, std::size_t place, bool is_first);

    // Drops all but the strands in these places. From now on one failure ends them all.
    void start(const Rails& places);

    // Over how many strands a transfer of this size is spread.
    std::size_t stripes_for(std::size_t size) const
    {
        return size < smallest_striped ? 1 : strands_.size();
    }

    // Null if none is waiting.
    Lease take_packet();
    bool has_heard() const { return has_heard_; }
    std::uint16_t loans_returned() const { return loans_returned_; }

    bool has_ended() const { return has_ended_; }
    const std::string& fault() const { return fault_; }
    void halt();

    void call_for_attention()
    {
        if (is_started_ && !agenda_.is_listed(*this))
            agenda_.push_back(*this);
    }

    // ---- For its strands.

    void on_packet(Strand& strand, PacketHeader header, Lease packet);
    void on_failure(const Strand& strand, std::string_view cause);
    void note_fault(std::string_view cause);

private:
    List<Braid>& agenda_;
    LinkCounters& counters_;
    std::vector<std::unique_ptr<Strand>> strands_;
    List<PacketBuffer> arrived_; // owns them
    std::uint16_t loans_returned_ = 0;
    bool is_started_ = false;
    bool has_heard_ = false;
    bool has_ended_ = false;
    bool is_halted_ = false;
    std::string fault_;
};

} // namespace weft::verbs
