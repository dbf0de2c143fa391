// One rank's side of Tensors. It works in rounds, on a group of its own.
//
// A round starts with an allreduce of one bit for each cached tensor, which finds those that every
// rank has submitted. Only if some rank has another do all send their lists to the coordinator, and
// get its answer. Then the tensors that are ready are carried out.
//
// No round ends without every rank, so one that has nothing pending need not hurry to the next. It
// still comes by now and then, so that stalls and shutdowns are dealt with.
#pragma once

#include "coordinator.h"
#include "fusion.h"

namespace weft::runtime {

// Its public calls take the lock.
class TensorEngine {
public:
    TensorEngine(std::unique_ptr<Communicator> comm, const TensorOptions& options,
                 std::size_t max_bytes, bool has_device_memory);
    ~TensorEngine();

    const Communicator& comm() const { return *comm_; }

    detail::Request submit(std::string_view name, const Description& description, std::size_t bytes,
                           void* data, std::shared_ptr<GatheredTensor> gathered = nullptr);
    void shut_down();
    TensorStatistics statistics() const;

private:
    class Submission;

    DetachedTask run();
    Instant next_round() const;
    void flush();
    Task find_common_hits();
    Task negotiate();
    RequestList list_requests();
    std::string coordinate(const detail::GatheredBytes& lists);
    void follow(const ResponseList& answer);
    bool fits_rows(const Entry& entry, const std::vector<std::int64_t>& rows) const;
    bool needs_coordinator(const Entry& entry) const;

    const std::unique_ptr<Communicator> comm_;
    const TensorOptions options_;
    const std::size_t max_bytes_;
    Registry registry_;
    Fusion fusion_;
    std::optional<Coordinator> coordinator_;

    std::vector<Entry*> waiting_;
    std::vector<Entry*> ready_;
    std::vector<std::uint64_t> bitvector_;
    std::uint64_t negotiated_ = 0;

    Timer* pause_ = nullptr; // between rounds
    Instant round_start_ = Clock::now();
    Instant last_change_ = round_start_; // the last round to which any rank brought news
    Instant news_since_ = never;         // of this rank's, which no round has seen
    bool is_urgent_ = false;
    bool is_leaving_ = false;
    bool has_said_leaving_ = false; // on the last bit vector
    bool is_anyone_leaving_ = false;
    bool must_negotiate_ = false;
    std::exception_ptr end_; // why there are no more rounds
    bool has_ended_ = false;
};

} // namespace weft::runtime
