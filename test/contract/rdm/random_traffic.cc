// Seeded traffic among three endpoints, checked against the rules of matching.
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr std::size_t ranks = 3;

// A tag fixes the largest message that carries it, so that any receive for it fits any message.
// Odd tags are received from any source.
constexpr std::array<std::size_t, 8> largest{8,        64,       inject_size, 2 * KiB,
                                             16 * KiB, 80 * KiB, 300 * KiB,   MiB};

constexpr std::array levels{0ULL, 0ULL, FI_MORE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};

struct Message {
    fi_addr_t from;
    fi_addr_t to;
    std::uint64_t tag;
    const Op* send = nullptr;
};

class Traffic {
public:
    Traffic(std::uint64_t seed, std::size_t count, const Options& options)
        : random_{seed}, endpoints_{Endpoint{options}, Endpoint{options}, Endpoint{options}}
    {
        introduce({&endpoints_[0], &endpoints_[1], &endpoints_[2]});
        for (std::size_t i = 0; i < count; ++i) {
            const std::uint64_t tag = random_.below(1 + random_.below(largest.size()));
            messages_.push_back({random_.below(ranks), random_.below(ranks), tag});
        }
        unposted_ = messages_;
    }

    void run()
    {
        std::size_t sent = 0;
        while (sent < messages_.size() || !unposted_.empty()) {
            const std::uint64_t action = random_.below(3);
            for (std::uint64_t burst = 1 + random_.below(20); burst > 0; --burst) {
                if (action == 0 && sent < messages_.size())
                    send(sent++);
                else if (action == 1 && !unposted_.empty())
                    post_receive();
                else
                    endpoints_[random_.below(ranks)].poll();
            }
        }
    }

    // In the order posted, receives must hold each stream's messages in the order sent. As there
    // are as many receives as messages, that also shows that none was lost or repeated.
    void check() const
    {
        std::size_t next_allowed[ranks][ranks][largest.size()]{};
        for (const auto& [wanted, receive] : receives_) {
            const Completion& entry = succeeds(*receive);
            const Note note{"message", entry.data};
            const Message& message = messages_.at(entry.data);
            check_delivered(*message.send, *receive);
            CHECK_EQ(message.to, wanted.to);
            CHECK_EQ(message.tag, wanted.tag);
            CHECK_EQ(entry.source, message.from);
            CHECK(wanted.from == FI_ADDR_UNSPEC || wanted.from == message.from);

            std::size_t& allowed = next_allowed[message.from][message.to][message.tag];
            CHECK_GE(entry.data, allowed);
            allowed = entry.data + 1;
        }
    }

private:
    // The high half of a tag is noise, which receives ignore under one of several masks.
    void send(std::size_t index)
    {
        Message& message = messages_[index];
        const std::size_t size = random_.below(largest[message.tag] + 1);
        message.send =
            &endpoints_[message.from].send(message.to, size,
                                           {.tag = message.tag | random_.next() << 32,
                                            .data = index,
                                            .flags = levels[random_.below(levels.size())]});
    }

    void post_receive()
    {
        std::swap(unposted_[random_.below(unposted_.size())], unposted_.back());
        Message wanted = unposted_.back();
        unposted_.pop_back();
        if (wanted.tag % 2 == 1)
            wanted.from = FI_ADDR_UNSPEC;
        const std::uint64_t ignore = any_tag << (26 + random_.below(7));
        const Envelope envelope{.tag = wanted.tag, .ignore = ignore, .source = wanted.from};
        receives_.emplace_back(wanted,
                               &endpoints_[wanted.to].receive(largest[wanted.tag], envelope));
    }

    Random random_;
    std::array<Endpoint, ranks> endpoints_;
    std::vector<Message> messages_;
    std::vector<Message> unposted_;
    std::vector<std::pair<Message, const Op*>> receives_;
};

} // namespace

TEST_ON_EACH_LINK(random_traffic_keeps_every_rule_of_matching)
{
    for (std::uint64_t seed = 1; seed <= (soaking() ? 100 : 4); ++seed) {
        const Note note{"seed", seed};
        const Setting room{"FI_WEFT_UNEXPECTED_MAX", seed % 2 == 0 ? "512k" : nullptr};
        Traffic traffic{soak_seed() + seed,
                        1500,
                        {.threading = seed % 4 < 2 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN}};
        traffic.run();
        traffic.check();
    }
}

} // namespace weft::test
