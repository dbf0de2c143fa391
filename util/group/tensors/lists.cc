#include "lists.h"

#include "datatypes.h"
#include "errors.h"
#include "text.h"

#include "util/group/tensors/lists.fb.h"

namespace weft::runtime {

namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

template <class Table>
std::string finished(FlatBufferBuilder& builder, Offset<Table> root)
{
    builder.Finish(root);
    return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

// A list that has passed FlatBuffers' verifier, in memory that is aligned for it.
template <class List>
class Verified {
public:
    Verified(std::string_view bytes, int sender)
        : bytes_(bytes.begin(), bytes.end()), sender_{sender}, allowance_{bytes.size()}
    {
        require(!bytes.empty() && bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE);
        constexpr flatbuffers::uoffset_t deepest = 3;
        const auto most_tables = static_cast<flatbuffers::uoffset_t>(bytes.size() / 4);
        flatbuffers::Verifier verifier{bytes_.data(), bytes_.size(), deepest, most_tables};
        require(verifier.VerifyBuffer<List>(nullptr));
    }

    const List* operator->() const { return flatbuffers::GetRoot<List>(bytes_.data()); }

    [[noreturn]] void reject() const
    {
        throw Error(Cause::bad_data,
                    concat("rank ", sender_, " has sent a list of tensors that is not valid"),
                    {sender_});
    }

    void require(bool holds) const
    {
        if (!holds)
            reject();
    }

    // Offsets can lead to the same bytes again and again, which must not multiply them. Nor does
    // the verifier check the alignment of 8-byte elements.
    template <class Container, class Vector>
    Container copy(const Vector* vector)
    {
        Container values;
        if (!vector)
            return values;
        const std::size_t size = vector->size() * sizeof(typename Container::value_type);
        require(size <= allowance_);
        allowance_ -= size;
        detail::deserialize_into(values, {reinterpret_cast<const char*>(vector->Data()), size});
        return values;
    }

private:
    std::vector<std::uint8_t> bytes_;
    int sender_;
    std::size_t allowance_;
};

Offset<flatbuffers::String> add_failure(FlatBufferBuilder& builder,
                                        const std::optional<Error>& error)
{
    return error ? builder.CreateString(encode_error(*error)) : 0;
}

std::optional<Error> error_in(Verified<schema::ResponseList>& sent,
                              const flatbuffers::String* failure)
try {
    return failure ? std::optional{decode_error(sent.copy<std::string>(failure))} : std::nullopt;
} catch (const Error&) {
    sent.reject();
}

} // namespace

std::optional<std::size_t> Description::bytes() const
{
    std::size_t size = size_of(type);
    for (const std::int64_t extent : shape) {
        if (extent < 0 || __builtin_mul_overflow(size, extent, &size) ||
            size > std::size_t{1} << 61)
            return std::nullopt;
    }
    return size;
}

std::size_t Description::size_with_rows(std::int64_t rows) const
{
    Description part = *this;
    part.shape[0] = rows;
    return std::max<std::size_t>(part.bytes().value_or(SIZE_MAX), rows);
}

Error error_about(std::string_view name, Cause cause, const std::string& text,
                  std::vector<int> ranks)
{
    return {cause, concat("tensor ", in_quotes(name), ": ", text), std::move(ranks)};
}

std::string encode(const RequestList& list)
{
    FlatBufferBuilder builder;
    std::vector<Offset<schema::Request>> requests;
    for (const auto& [name, tensor, waited] : list.requests) {
        const auto text = builder.CreateString(name);
        const auto shape = builder.CreateVector(tensor.shape.begin(), tensor.shape.size());
        requests.push_back(schema::CreateRequest(
            builder, text, static_cast<schema::Collective>(tensor.collective),
            static_cast<std::uint8_t>(tensor.type), static_cast<std::uint8_t>(tensor.op),
            tensor.root, tensor.device, shape,
            static_cast<std::uint32_t>(std::min<std::int64_t>(waited.count(), UINT32_MAX))));
    }
    return finished(builder, schema::CreateRequestListDirect(builder, &requests, list.shutdown));
}

RequestList decode_requests(std::string_view bytes, int sender)
{
    Verified<schema::RequestList> sent{bytes, sender};
    sent.require(sent->requests()->size() <= most_pending_tensors);
    RequestList list{.shutdown = sent->shutdown()};
    for (const schema::Request* request : *sent->requests()) {
        sent.require(request->name()->size() <= longest_tensor_name &&
                     request->shape()->size() <= max_dimensions);
        const Description tensor{static_cast<Collective>(request->collective()),
                                 static_cast<DataType>(request->type()),
                                 static_cast<Op>(request->op()),
                                 request->root(),
                                 request->device(),
                                 sent.copy<std::vector<std::int64_t>>(request->shape())};
        sent.require(tensor.collective <= Collective::broadcast && size_of(tensor.type) > 0 &&
                     tensor.bytes());
        list.requests.push_back({sent.copy<std::string>(request->name()), tensor,
                                 std::chrono::milliseconds{request->waited_ms()}});
    }
    return list;
}

std::string encode(const ResponseList& list)
{
    FlatBufferBuilder builder;
    std::vector<Offset<schema::Response>> responses;
    for (const auto& [name, error, rows] : list.responses) {
        const auto failure = add_failure(builder, error);
        const auto text = builder.CreateString(name);
        responses.push_back(
            schema::CreateResponse(builder, text, failure, builder.CreateVector(rows)));
    }
    // clang's analyzer takes CreateVectorOfStrings for an access out of bounds.
    std::vector<Offset<flatbuffers::String>> names;
    names.reserve(list.forgotten.size());
    for (const std::string& name : list.forgotten)
        names.push_back(builder.CreateString(name));
    const auto forgotten = builder.CreateVector(names);
    const auto shutdown = add_failure(builder, list.shutdown);
    return finished(builder, schema::CreateResponseList(builder, forgotten,
                                                        builder.CreateVector(responses), shutdown));
}

ResponseList decode_responses(std::string_view bytes)
{
    Verified<schema::ResponseList> sent{bytes, 0};
    ResponseList list{.shutdown = error_in(sent, sent->shutdown())};
    for (const flatbuffers::String* name : *sent->forgotten())
        list.forgotten.push_back(sent.copy<std::string>(name));
    for (const schema::Response* response : *sent->responses())
        list.responses.push_back({sent.copy<std::string>(response->name()),
                                  error_in(sent, response->failure()),
                                  sent.copy<std::vector<std::int64_t>>(response->rows())});
    return list;
}

} // namespace weft::runtime
