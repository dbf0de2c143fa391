// Random RMA and atomics. Each end has a region at the far end to itself, so that a plain copy can
// model it. The atomics are additions, which show when one is applied twice.
#pragma once

#include <list>
#include <optional>

#include "sim/network.h"
#include "sim/scattered_bytes.h"

namespace weft::sim {

class Accesses {
public:
    Accesses(Random& random, Network& network);
    ~Accesses();
    Accesses(const Accesses&) = delete;
    Accesses& operator=(const Accesses&) = delete;

    // Returns false if the engine has no room for it.
    bool start(End& end);
    void close_region(const End& initiator);
    void on_closed(Rank rank);

    // Notes the end of the entry's operation, which must be its first.
    static void end_once(const fi_cq_tagged_entry& entry);
    void check_entry(const fi_cq_tagged_entry& entry, const Failure* failure);
    void check_all_have_ended() const;
    void check_memory();

    // By the close of their region.
    std::size_t cut_short() const { return cut_short_; }
    // Writes that have failed with their connection, after their target had changed the bytes.
    std::size_t not_repeated() const { return not_repeated_; }

    // A fence behind a message that is not received soon holds up all else toward its peer.
    bool may_fence = true;
    bool prefers_long = false;

private:
    struct Window;

    struct Operation {
        // Calls `after_byte` with each cell's place and its old value, once it has the new one.
        void apply(ByteVector& memory, auto after_byte) const;
        // The same, and notes what it should fetch.
        void predict(ByteVector& model);

        Window& window;
        std::vector<Range> ranges;
        std::uint64_t flags;
        bool has_wrong_key;
        ByteVector operands;
        ScatteredBytes source;
        ScatteredBytes result;
        ByteVector expected{};
        bool is_complete = false;
        bool has_succeeded = false;
        bool is_overwritten = false; // by its target, as `operands` has it now
        bool must_fail = false;      // It was on a direct path that broke.
    };

    struct Window {
        Window(Random& random, const End& initiator, std::size_t size);
        ~Window() { close(); }
        void close();
        Operation& operation_of(const DirectAccess& access);
        // After an operation has turned out to have another effect.
        void predict_again();

        const End& initiator;
        ByteVector initial;
        ByteVector model;
        ScatteredBytes memory;
        Region region;
        std::optional<ByteVector> last_contents; // once it is closed
        std::list<Operation> operations;
        bool has_long_read = false; // since the last fence
    };

    Window& window_of(const End& initiator);
    void watch_direct_path(End& initiator);
    std::vector<Range> choose_ranges(const Window& window, std::size_t longest);
    static bool is_partly_applied(const Operation& write, const ByteVector& before,
                                  const ByteVector& contents);
    static void check_stopped_midway(const Window& window, const ByteVector& contents);

    Random& random_;
    Network& network_;
    std::vector<std::unique_ptr<Window>> windows_; // of each end, once it needs one
    std::size_t cut_short_ = 0;
    std::size_t not_repeated_ = 0;
};

} // namespace weft::sim
