// The messages of a negotiation are not trusted.
#include "support/check.h"
#include "tensors/coordinator.h"

#include <random>

namespace weft::test {

namespace {

using namespace runtime;

RequestList some_requests()
{
    return {{{"first", {Collective::allgather, DataType::bfloat16, {}, 0, cpu_device, {3, 4}}},
             {"second",
              {Collective::broadcast, DataType::boolean, {}, 1, 2, {}},
              std::chrono::seconds{1}}},
            true};
}

ResponseList some_responses()
{
    return {{"old"},
            {{"first", {}, {3, 5}}, {"second", Error{Cause::mismatch, "why", {1}}}},
            error_of_shutdown(1)};
}

// Returns how many of the damaged copies were refused. The others must be harmless.
int refusals_among_mutants(const std::string& original, void (*decode)(std::string_view))
{
    std::mt19937 random(soak_seed() + 1);
    int refusals = 0;
    for (int mutant = 0; mutant < (soaking() ? 1'000'000 : 10'000); ++mutant) {
        std::string bytes = original;
        for (auto changes = 1 + random() % 3; changes > 0; --changes)
            bytes[random() % bytes.size()] =
                static_cast<char>(random() % 2 ? random() : random() % 16);
        if (random() % 8 == 0)
            bytes.resize(random() % bytes.size());
        try {
            decode(bytes);
        } catch (const Error& error) {
            CHECK_EQ(error.cause(), Cause::bad_data);
            ++refusals;
        }
    }
    return refusals;
}

} // namespace

TEST(lists_come_back_as_they_were_encoded)
{
    const RequestList requests = decode_requests(encode(some_requests()), 0);
    CHECK(requests.shutdown && requests.requests.size() == 2);
    for (const std::size_t index : {0, 1}) {
        const RequestList::Request original = some_requests().requests[index];
        CHECK_EQ(requests.requests[index].name, original.name);
        CHECK(requests.requests[index].description == original.description);
        CHECK(requests.requests[index].waited == original.waited);
    }

    const ResponseList answer = decode_responses(encode(some_responses()));
    CHECK(answer.shutdown->ranks()[0] == 1 && answer.forgotten == std::vector<std::string>{"old"});
    CHECK(!answer.responses.at(0).failure &&
          answer.responses[0].rows == std::vector<std::int64_t>{3, 5});
    CHECK_EQ(std::string{answer.responses.at(1).failure->what()}, "why");
}

TEST(damaged_lists_are_refused_or_harmless)
{
    const auto coordinate = [](std::string_view bytes) {
        Coordinator coordinator{{2, 1000, std::chrono::seconds{1}, std::chrono::seconds{2}},
                                [](auto&) {}};
        encode(coordinator.answer(
            {some_requests(), decode_requests(bytes, 1)}, [](auto&) { return false; },
            Clock::now()));
    };
    CHECK_GT(refusals_among_mutants(encode(some_requests()), coordinate), 5000);
    CHECK_GT(refusals_among_mutants(encode(some_responses()),
                                    [](auto bytes) { decode_responses(bytes); }),
             5000);
}

} // namespace weft::test
