#include "base/uninherited.h"

#include <pthread.h>

namespace weft {
namespace {

// Never destroyed: endpoints may be closed after the static destructors have run.
struct Registry {
    ForkMutex mutex;
    List<Uninherited> members;
};
static_assert(std::is_trivially_destructible_v<Registry>);
[[gnu::init_priority(101)]] Registry registry;

} // namespace

void ForkMutex::lock()
{
    if (owner_ != __builtin_thread_pointer()) {
        mutex_.lock();
        owner_ = __builtin_thread_pointer();
    }
    ++depth_;
}

void ForkMutex::unlock()
{
    if (--depth_ > 0)
        return;
    owner_ = nullptr;
    mutex_.unlock();
}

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

std::unique_lock<ForkMutex> Uninherited::hold_off_forks()
{
    return std::unique_lock{registry.mutex};
}

void Uninherited::watch_for_forks()
{
    const auto in_child = [] {
        registry.members.for_each([](const Uninherited& member) { member.disown_(); });
        registry.mutex.unlock();
    };
    [[maybe_unused]] static const int once =
        pthread_atfork([] { registry.mutex.lock(); }, [] { registry.mutex.unlock(); }, in_child);
}

} // namespace weft
