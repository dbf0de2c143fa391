#include "base/uninherited.h"

#include <pthread.h>

namespace weft {
namespace {

// Never destroyed: endpoints may be closed after the static destructors have run.
struct Registry {
    std::recursive_mutex mutex;
    List<Uninherited> members;
};
static_assert(std::is_trivially_destructible_v<Registry>);
[[gnu::init_priority(101)]] Registry registry;

} // namespace

Uninherited::Uninherited(std::function<void()> disown) : ListHook{}, disown_(std::move(disown))
{
    const auto no_fork = hold_off_forks();
    registry.members.push_back(*this);
}

Uninherited::~Uninherited()
{
    const auto no_fork = hold_off_forks();
    registry.members.remove(*this);
}

std::unique_lock<std::recursive_mutex> Uninherited::hold_off_forks()
{
    return std::unique_lock{registry.mutex};
}

void Uninherited::watch_for_forks()
{
    const auto in_child = [] {
        new (&registry.mutex) std::recursive_mutex; // Its owner has another thread id here.
        registry.members.for_each([](const Uninherited& member) { member.disown_(); });
    };
    [[maybe_unused]] static const int once =
        pthread_atfork([] { registry.mutex.lock(); }, [] { registry.mutex.unlock(); }, in_child);
}

} // namespace weft
