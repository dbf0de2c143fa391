// A frame is its length, the message's place in the variant, and then its fields. A number is 8
// little-endian bytes, and a string is its length and its bytes.
#include "channel.h"

#include <bit>

namespace weft::bench {
namespace {

constexpr std::size_t number_bytes = 8;
constexpr std::size_t max_frame_bytes = 8192;

[[noreturn]] void refuse_frame()
{
    throw Failure("the other side does not speak weft_bench's control protocol");
}

class Writer {
public:
    template <typename Number>
    void operator()(Number number)
    {
        for (std::size_t byte = 0; byte < number_bytes; ++byte)
            bytes_ += static_cast<char>(static_cast<std::uint64_t>(number) >> (8 * byte));
    }
    void operator()(double real) { (*this)(std::bit_cast<std::uint64_t>(real)); }
    void operator()(const std::string& text)
    {
        (*this)(text.size());
        bytes_ += text;
    }

    [[nodiscard]] const std::string& bytes() const { return bytes_; }

private:
    std::string bytes_;
};

class Reader {
public:
    explicit Reader(std::string_view bytes) : rest_(bytes) {}

    std::uint64_t number(std::uint64_t most = UINT64_MAX)
    {
        std::uint64_t number = 0;
        const std::string_view bytes = take(number_bytes);
        for (std::size_t byte = 0; byte < number_bytes; ++byte)
            number |= std::uint64_t{static_cast<unsigned char>(bytes[byte])} << (8 * byte);
        if (number > most)
            refuse_frame();
        return number;
    }

    template <typename Enum>
    void operator()(Enum& choice)
    {
        choice = static_cast<Enum>(number(static_cast<std::uint64_t>(Enum::last)));
    }
    void operator()(std::uint64_t& value) { value = number(); }
    void operator()(bool& flag) { flag = number(1) == 1; }
    void operator()(double& real) { real = std::bit_cast<double>(number()); }
    void operator()(std::string& text) { text = take(number()); }

    [[nodiscard]] bool finished() const { return rest_.empty(); }

private:
    std::string_view take(std::uint64_t count)
    {
        if (count > rest_.size())
            refuse_frame();
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }

    std::string_view rest_;
};

template <typename Codec>
void for_each_field(Message& message, Codec& codec)
{
    std::visit(
        [&]<typename Body>(Body& body) {
            if constexpr (!std::is_empty_v<Body>)
                std::apply([&](auto&... field) { (codec(field), ...); }, body.fields());
        },
        message);
}

template <std::size_t candidate = 0>
Message blank_message(std::uint64_t index)
{
    if constexpr (candidate == std::variant_size_v<Message>)
        refuse_frame();
    else
        return index == candidate ? Message(std::in_place_index<candidate>)
                                  : blank_message<candidate + 1>(index);
}

} // namespace

void Channel::send(Message message) const
{
    Writer body;
    body(message.index());
    for_each_field(message, body);
    Writer frame;
    frame(body.bytes());
    socket_.write_all(frame.bytes(), Clock::now() + timeout_);
}

void Channel::send_fault(const std::exception& error) const
{
    try {
        send(Fault{status_of(error), std::string(error.what()).substr(0, max_frame_bytes / 2)});
    } catch (const Failure&) {
        // It has gone, which is often the very fault.
    }
}

Message Channel::receive() const
{
    const Deadline deadline = Clock::now() + timeout_;
    std::string bytes(number_bytes, '\0');
    socket_.read_all(bytes, deadline);
    bytes.resize(Reader(bytes).number(max_frame_bytes));
    socket_.read_all(bytes, deadline);

    Reader reader(bytes);
    Message message = blank_message(reader.number());
    for_each_field(message, reader);
    if (!reader.finished())
        refuse_frame();
    if (const auto* fault = std::get_if<Fault>(&message))
        throw Failure(std::max(fault->status, Status::failed), fault->cause);
    return message;
}

} // namespace weft::bench
