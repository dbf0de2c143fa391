#pragma once

#include <atomic>

#include "base/non_movable.h"

namespace weft {

// An object that cannot be closed while others use it.
class UseCount {
protected:
    bool has_users() const { return users_ > 0; }

private:
    template <class>
    friend class Use;

    std::atomic<unsigned> users_{0};
};

// Keeps such an object from being closed.
template <class T>
class Use : NonMovable {
public:
    explicit Use(T& object) : object_(object) { ++object_.users_; }
    ~Use() { --object_.users_; }

    T& operator*() const { return object_; }
    T* operator->() const { return &object_; }

private:
    T& object_;
};

} // namespace weft
