#include "channel.h"

#include "cli/text.h"
#include "config.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <climits>

namespace weft::verbs_report {
namespace {

constexpr std::string_view line_mark = "@weft_verbs_report ";
constexpr std::size_t longest_line = 4 << 20;

std::string escaped(std::string_view word)
{
    std::string text;
    for (const char letter : word)
        text += letter > ' ' && letter <= '~' && letter != '%'
                    ? std::string{letter}
                    : '%' + hex(static_cast<unsigned char>(letter), 2);
    return text;
}

std::string unescaped(std::string_view text)
{
    std::string word;
    for (std::size_t at = 0; at < text.size(); ++at) {
        auto code = static_cast<unsigned char>(text[at]);
        if (code == '%' && at + 2 < text.size()) {
            std::from_chars(&text[at + 1], &text[at + 2] + 1, code, 16);
            at += 2;
        }
        word += static_cast<char>(code);
    }
    return word;
}

void await_event(int fd, short event, Deadline deadline)
{
    std::array watched{pollfd{fd, event, 0}};
    do {
        check_signals();
        if (Clock::now() > deadline)
            throw Failure("the other side did not answer in time");
    } while (!poll_until(watched, Clock::now() + glance));
}

[[noreturn]] void throw_gone()
{
    check_signals(); // Ctrl-C also ends the launcher.
    throw Failure("the other side has gone");
}

std::size_t transferred(ssize_t result)
{
    if (result == 0 || (result < 0 && errno != EAGAIN && errno != EINTR))
        throw_gone();
    return result < 0 ? 0 : static_cast<std::size_t>(result);
}

} // namespace

void Channel::greet() const
{
    send({PACKAGE_VERSION});
}

void Channel::expect_greeting(Duration timeout)
{
    if (const Words other = receive(timeout, 1); other.front() != PACKAGE_VERSION)
        throw Failure("the other side has weft " + other.front() + ", not " PACKAGE_VERSION);
}

void Channel::send(const Words& message) const
{
    std::string line(line_mark);
    for (const std::string& word : message)
        line += escaped(word) + ' ';
    line.back() = '\n';

    const Deadline deadline = Clock::now() + std::chrono::seconds(30);
    for (std::string_view rest = line; !rest.empty();) {
        await_event(output_, POLLOUT, deadline);
        // More could block.
        const std::size_t size = std::min<std::size_t>(rest.size(), PIPE_BUF);
        rest.remove_prefix(transferred(write(output_, rest.data(), size)));
    }
}

Words Channel::receive(Duration timeout)
{
    const Deadline deadline = Clock::now() + timeout;
    for (;;) {
        const std::size_t end = unread_.find('\n');
        if (end == std::string::npos) {
            read_more(deadline);
            continue;
        }
        const std::string line = unread_.substr(0, end);
        unread_.erase(0, end + 1);
        const std::size_t mark = line.find(line_mark);
        if (mark == std::string::npos)
            continue;
        Words message;
        for (const auto word : split(std::string_view(line).substr(mark + line_mark.size()), ' '))
            message.push_back(unescaped(word));
        return message;
    }
}

Words Channel::receive(Duration timeout, std::size_t word_count)
{
    Words message = receive(timeout);
    if (message.size() != word_count)
        throw Failure("the other side's message is garbled");
    return message;
}

void Channel::read_more(Deadline deadline)
{
    if (unread_.size() > longest_line)
        throw Failure("the other side's message is too long");
    await_event(input_, POLLIN, deadline);
    std::array<char, PIPE_BUF> bytes{};
    unread_.append(bytes.data(), transferred(read(input_, bytes.data(), bytes.size())));
}

void Channel::pause() const
{
    std::array watched{pollfd{input_, POLLRDHUP, 0}};
    if (poll_until(watched, Clock::now() + glance))
        throw_gone();
    check_signals();
}

} // namespace weft::verbs_report
