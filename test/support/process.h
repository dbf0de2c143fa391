// Child processes, the channel to each, and what a process can observe of itself.
#pragma once

#include "payload.h"

#include <sys/types.h>

namespace weft::test {

// Owns a file descriptor.
class Descriptor {
public:
    explicit Descriptor(int fd, Where where = {}); // Fails, with errno's text, on -1.
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int get() const { return fd_; }

private:
    int fd_;
};

// Short messages between a parent and its child. Reading polls like any other wait.
class Channel {
public:
    void write(ByteView message) const;
    Bytes read(Where where = {}) const;

    void signal() const { write({}); }
    void await(Where where = {}) const { read(where); }

protected:
    explicit Channel(int socket) : socket_{socket} {}

private:
    friend class Process;
    Descriptor socket_;
};

// A forked child, which dies with its parent. Start it before opening any endpoint: endpoints have
// threads, and do not survive fork.
class Process : public Channel {
public:
    using Body = std::function<void(const Channel& parent)>;

    explicit Process(const Body& body);
    ~Process();

    pid_t pid() const { return pid_; }

    void join(Where where = {}); // Fails, or skips, if the body did.
    void kill();                 // These return once the signal has taken effect.
    void stop() const;
    void resume() const;
    void await_stop() const; // For a child that stops itself. Polls nothing meanwhile.

private:
    struct Started {
        pid_t pid;
        int socket;
    };
    static Started start(const Body& body);
    explicit Process(Started child) : Channel{child.socket}, pid_{child.pid} {}

    pid_t pid_;
};

// For a child that only waits to be killed: polls, or never calls weft again.
[[noreturn]] void poll_forever();
[[noreturn]] void sleep_forever();

// Returns what the body, or any thread meanwhile, wrote to stderr.
std::string stderr_of(const std::function<void()>& body);

// A descriptor's link in /proc, and what that names: nothing, if it is closed.
std::string path_of(int fd);
std::string target_of(int fd);

// This process's descriptors whose target starts with the prefix.
std::vector<int> open_descriptors(std::string_view prefix = "");
std::size_t thread_count();

} // namespace weft::test
