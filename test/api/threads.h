// What the tests of several threads share.
#pragma once

#include <functional>
#include <future>

namespace weft::test {

// The thread's waits poll nothing at first. get() rethrows its failure.
inline std::future<void> in_thread(std::function<void()> body)
{
    return std::async(std::launch::async, std::move(body));
}

} // namespace weft::test
