// Child processes, the channel to each, and what a process can observe of itself.
#pragma once

#include "payload.h"

#include <sys/types.h>

#include <cstring>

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

    // Sleeps until there is a message to read, and polls nothing meanwhile.
    void sleep_until_readable(Where where = {}) const;

    template <class T>
    void write_value(const T& value) const
    {
        write({reinterpret_cast<const std::uint8_t*>(&value), sizeof value});
    }

    template <class T>
    T read_value(Where where = {}) const
    {
        const Bytes message = read(where);
        T value{};
        CHECK_EQ(message.size(), sizeof value);
        std::memcpy(&value, message.data(), sizeof value);
        return value;
    }

protected:
    explicit Channel(int socket) : socket_{socket} {}

private:
    friend class Process;
    Descriptor socket_;
};

// A forked child, which dies with its parent. Unless fork is the subject, start it before opening
// any endpoint: the sanitizers cope badly with a fork beside other threads.
class Process : public Channel {
public:
    using Body = std::function<void(const Channel& parent)>;

    // A child that ends abruptly runs no exit handler, and so no leak check, which would miss what
    // the parent's other threads hold.
    enum class Ending { normal, abrupt };

    explicit Process(const Body& body, Ending ending = Ending::normal);
    ~Process();

    pid_t pid() const { return pid_; }

    bool has_ended() const;
    void join(Where where = {}); // Fails, or skips, if the body did.

    // These return once the signal has taken effect. kill() tells whether it was what ended the
    // child.
    bool kill();
    void stop() const;
    void resume() const;
    void await_stop() const; // For a child that stops itself. Polls nothing meanwhile.

private:
    struct Started {
        pid_t pid;
        int socket;
    };
    static Started start(const Body& body, Ending ending);
    explicit Process(Started child) : Channel{child.socket}, pid_{child.pid} {}

    pid_t pid_;
};

// For one turn of a loop that starts processes. The child of a process that has started CUDA cannot
// use it, so on a device the turn gets a process of its own.
void run_afresh(const std::function<void()>& turn);

// Waits as poll(2) does, but through signals.
bool is_readable(int fd, int timeout_ms = 0);

// Returns once that thread, of any process, sleeps in the kernel.
void await_sleep_of(pid_t thread, Where where = {});

// For a child that only waits to be killed: polls, or never calls weft again.
[[noreturn]] void poll_forever();
[[noreturn]] void sleep_forever();

// Returns what the body, or any thread meanwhile, wrote to stderr.
std::string stderr_of(const std::function<void()>& body);

// From now on it fails with EPERM in this process, as in a container, or else ends the process.
// Skips without seccomp.
enum class Refusal { error, fatal };
void deny_system_call(unsigned number, Refusal refusal = Refusal::error);

std::string contents_of(const std::string& path);

// A descriptor's link in /proc, and what that names: nothing, if it is closed.
std::string path_of(int fd);
std::string target_of(int fd);

// This process's descriptors whose target starts with the prefix.
std::vector<int> open_descriptors(std::string_view prefix = "");
std::size_t thread_count();

} // namespace weft::test
