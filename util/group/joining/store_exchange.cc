// Each rank makes a key pair for this exchange alone:
//
//     Key         Written by   Value
//     leader      rank 0       its public key
//     hello/R     rank R       that key, and sealed for it: R's public key and R's part
//     parts       rank 0       all parts, under a fresh secret key
//     welcome/R   rank 0       that secret key, sealed for R
//
// So a reader of the store learns nothing. What an earlier exchange has left under the same keys,
// as after a restart of the job, is sealed for nobody who is alive, and counts as absent.
#include "store_exchange.h"

#include "endpoint.h"
#include "text.h"

#include <sodium.h>

#include <thread>

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

constexpr auto first_pause = 1ms;
constexpr auto longest_pause = 50ms;

const std::string leader_key = "weft/leader";
const std::string parts_key = "weft/parts";

std::string hello_key(int rank)
{
    return concat("weft/hello/", rank);
}

std::string welcome_key(int rank)
{
    return concat("weft/welcome/", rank);
}

const unsigned char* in(std::string_view bytes)
{
    return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* out(std::string& bytes)
{
    return reinterpret_cast<unsigned char*>(bytes.data());
}

// Empty for what is no public key.
std::string seal(std::string_view plain, std::string_view public_key)
{
    std::string box(plain.size() + crypto_box_SEALBYTES, 0);
    const bool is_sealed = public_key.size() == crypto_box_PUBLICKEYBYTES &&
                           crypto_box_seal(out(box), in(plain), plain.size(), in(public_key)) == 0;
    return is_sealed ? box : "";
}

struct KeyPair {
    KeyPair()
    {
        if (sodium_init() < 0)
            throw Error(Cause::system, "libsodium cannot start");
        crypto_box_keypair(out(public_key), out(secret_key));
    }

    std::optional<std::string> unseal(std::string_view box) const
    {
        std::string plain(box.size() - std::min<std::size_t>(box.size(), crypto_box_SEALBYTES), 0);
        if (crypto_box_seal_open(out(plain), in(box), box.size(), in(public_key), in(secret_key)))
            return std::nullopt;
        return plain;
    }

    std::string public_key = std::string(crypto_box_PUBLICKEYBYTES, 0);
    std::string secret_key = std::string(crypto_box_SECRETKEYBYTES, 0);
};

// The secret key serves for one message.
constexpr std::array<unsigned char, crypto_secretbox_NONCEBYTES> nonce{};

class StoreExchange {
public:
    StoreExchange(Store& store, int size, std::string_view own, std::chrono::milliseconds timeout)
        : store_{store}, size_{size}, own_{own}, timeout_{timeout}
    {}

    // Both return all parts, end to end.
    std::string lead()
    {
        leader_ = keys_.public_key;
        store_.set(leader_key, leader_);
        std::vector<std::string> hellos(static_cast<std::size_t>(size_));
        for (int rank = 1; rank < size_; ++rank) {
            while ((hellos[rank] = find_hello(rank)).empty())
                pause();
        }

        std::string parts{own_};
        for (int rank = 1; rank < size_; ++rank)
            parts.append(hellos[rank], crypto_box_PUBLICKEYBYTES);
        std::string secret(crypto_secretbox_KEYBYTES, 0);
        crypto_secretbox_keygen(out(secret));
        std::string box(parts.size() + crypto_secretbox_MACBYTES, 0);
        crypto_secretbox_easy(out(box), in(parts), parts.size(), nonce.data(), in(secret));
        store_.set(parts_key, box);
        for (int rank = 1; rank < size_; ++rank)
            store_.set(welcome_key(rank),
                       seal(secret, hellos[rank].substr(0, crypto_box_PUBLICKEYBYTES)));
        return parts;
    }

    std::string follow(int rank)
    {
        for (;; pause()) {
            if (const auto leader = store_.find(leader_key); leader && *leader != leader_) {
                leader_ = *leader;
                store_.set(hello_key(rank),
                           leader_ + seal(concat(keys_.public_key, own_), leader_));
            }
            const auto secret = keys_.unseal(store_.find(welcome_key(rank)).value_or(""));
            if (secret && secret->size() == crypto_secretbox_KEYBYTES)
                return open_parts(*secret);
        }
    }

private:
    // What follows the present leader's key, if the rank has answered that.
    std::optional<std::string> find_sealed_hello(int rank)
    {
        const auto value = store_.find(hello_key(rank));
        if (!value || !value->starts_with(leader_))
            return std::nullopt;
        return value->substr(leader_.size());
    }

    // Empty if there is none yet.
    std::string find_hello(int rank)
    {
        const auto box = find_sealed_hello(rank);
        if (!box)
            return {};
        const auto hello = keys_.unseal(*box);
        if (!hello || hello->size() != crypto_box_PUBLICKEYBYTES + own_.size())
            throw Error(Cause::bad_data,
                        concat("what the store has for rank ", rank, " is not from libweftgroup"),
                        {rank});
        return *hello;
    }

    std::string open_parts(std::string_view secret)
    {
        const std::string box = store_.find(parts_key).value_or("");
        std::string parts(box.size() - std::min<std::size_t>(box.size(), crypto_secretbox_MACBYTES),
                          0);
        if (crypto_secretbox_open_easy(out(parts), in(box), box.size(), nonce.data(), in(secret)))
            throw Error(Cause::bad_data, "somebody has overwritten the ranks' names in the store");
        if (parts.size() != size_ * own_.size())
            throw Error(Cause::mismatch,
                        concat("rank 0 has formed a group of ", parts.size() / own_.size(),
                               ", and this rank expects ", size_),
                        {0});
        return parts;
    }

    void pause()
    {
        if (Clock::now() >= deadline_)
            throw_timeout();
        std::this_thread::sleep_for(pause_);
        pause_ = std::min<std::chrono::microseconds>(pause_ * 5 / 4, longest_pause);
    }

    [[noreturn]] void throw_timeout()
    {
        std::vector<int> absent;
        for (int rank = 1; rank < size_ && !leader_.empty(); ++rank) {
            if (!find_sealed_hello(rank))
                absent.push_back(rank);
        }
        if (absent.empty()) // The leader's key is missing, or is left from an earlier exchange.
            absent.push_back(0);
        throw Error(Cause::timeout,
                    concat("the group of ", size_, " has waited ", timeout_, " for ",
                           list_ranks(absent), " to join"),
                    absent);
    }

    Store& store_;
    const int size_;
    const std::string_view own_;
    const std::chrono::milliseconds timeout_;
    const Instant deadline_ = after(timeout_);
    std::chrono::microseconds pause_ = first_pause;
    const KeyPair keys_;
    std::string leader_; // its public key, as last seen
};

} // namespace

void allgather_through(Store& store, int rank, std::span<const std::byte> own,
                       std::span<std::byte> all, std::chrono::milliseconds timeout)
{
    StoreExchange exchange{store,
                           static_cast<int>(all.size() / own.size()),
                           {reinterpret_cast<const char*>(own.data()), own.size()},
                           timeout};
    const std::string parts = rank == 0 ? exchange.lead() : exchange.follow(rank);
    std::ranges::copy(std::as_bytes(std::span{parts}), all.begin());
}

} // namespace weft::runtime
