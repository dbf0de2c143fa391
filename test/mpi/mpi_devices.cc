// Messages and collectives on a CUDA device, and with WEFT_TEST_WINDOWS a window there too.
#include "../support/cuda.h"
#include "harness.h"

namespace {

class OnDevice {
public:
    explicit OnDevice(const Bytes& contents) : size_{contents.size()}
    {
        CHECK(CUDA(cuMemAlloc_v2)(&start_, size_) == CUDA_SUCCESS);
        CHECK(CUDA(cuMemcpyHtoD_v2)(start_, contents.data(), size_) == CUDA_SUCCESS);
        CHECK(CUDA(cuStreamSynchronize)(nullptr) == CUDA_SUCCESS);
    }
    OnDevice(const OnDevice&) = delete;
    OnDevice& operator=(const OnDevice&) = delete;
    ~OnDevice() { CUDA(cuMemFree_v2)(start_); }

    void* data() const { return reinterpret_cast<void*>(start_); }
    Bytes read() const
    {
        Bytes bytes(size_);
        CHECK(CUDA(cuMemcpyDtoH_v2)(bytes.data(), start_, size_) == CUDA_SUCCESS);
        return bytes;
    }

private:
    CUdeviceptr start_ = 0;
    std::size_t size_;
};

void messages_in_every_pairing(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        Bytes own = payload(rank, 0, size);
        const OnDevice source{own};
        for (void* from : {source.data(), static_cast<void*>(own.data())}) {
            const OnDevice target{Bytes(size)};
            Bytes on_host(size);
            for (void* to : {target.data(), static_cast<void*>(on_host.data())})
                MPI_Sendrecv(from, size, MPI_BYTE, next, 0, to, size, MPI_BYTE, previous, 0, comm,
                             MPI_STATUS_IGNORE);
            CHECK(target.read() == payload(previous, 0, size) && on_host == target.read());
        }
    }
}

void a_synchronous_send_meets_a_claim(MPI_Comm comm)
{
    constexpr int size = 5 * KiB;
    const OnDevice source{payload(rank, 0, size)};
    const OnDevice target{Bytes(size)};
    MPI_Request send;
    MPI_Message message;
    MPI_Issend(source.data(), size, MPI_BYTE, next, 0, comm, &send);
    MPI_Mprobe(previous, 0, comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(target.data(), size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(target.read() == payload(previous, 0, size));
}

// weft takes the first as a layout, and Open MPI packs the second.
void regular_and_irregular_datatypes(MPI_Comm comm)
{
    constexpr int size = 64;
    constexpr std::array lengths{3, 9, 4};
    constexpr std::array places{0, 10, 40};
    std::array<MPI_Datatype, 2> types{};
    MPI_Type_vector(4, 4, 16, MPI_BYTE, &types[0]);
    MPI_Type_indexed(3, lengths.data(), places.data(), MPI_BYTE, &types[1]);
    for (MPI_Datatype type : types) {
        MPI_Type_commit(&type);
        const Bytes own = payload(rank, 0, size);
        Bytes wanted(size);
        MPI_Sendrecv(own.data(), 1, type, next, 0, wanted.data(), 1, type, previous, 0, comm,
                     MPI_STATUS_IGNORE);
        const OnDevice source{own};
        const OnDevice target{Bytes(size)};
        MPI_Sendrecv(source.data(), 1, type, next, 0, target.data(), 1, type, previous, 0, comm,
                     MPI_STATUS_IGNORE);
        CHECK(target.read() == wanted && wanted != Bytes(size));
        MPI_Type_free(&type);
    }
}

void reductions_and_broadcasts(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        Bytes wanted = payload(rank, 0, size);
        const OnDevice values{wanted};
        const OnDevice result{Bytes(size)};
        MPI_Allreduce(MPI_IN_PLACE, wanted.data(), size, MPI_UINT8_T, MPI_BXOR, comm);
        MPI_Allreduce(values.data(), result.data(), size, MPI_UINT8_T, MPI_BXOR, comm);
        CHECK(result.read() == wanted);
        MPI_Bcast(values.data(), size, MPI_BYTE, 0, comm);
        CHECK(values.read() == payload(0, 0, size));
    }
}

void a_window_on_the_device(MPI_Comm comm)
{
    constexpr int size = 300 * KiB;
    const OnDevice exposed{Bytes(size)};
    const OnDevice source{payload(rank, 0, size)};
    const OnDevice fetched{Bytes(size)};
    MPI_Win window;
    MPI_Win_create(exposed.data(), size, 1, MPI_INFO_NULL, comm, &window);
    MPI_Win_fence(0, window);
    MPI_Put(source.data(), size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(exposed.read() == payload(previous, 0, size));
    MPI_Get(fetched.data(), size, MPI_BYTE, next, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(fetched.read() == source.read());
    MPI_Accumulate(source.data(), size, MPI_UINT8_T, next, 0, size, MPI_UINT8_T, MPI_BXOR, window);
    MPI_Win_fence(0, window);
    CHECK(exposed.read() == Bytes(size));
    MPI_Win_free(&window);
}

} // namespace

int main(int argc, char** argv)
{
    CUcontext context = nullptr;
    if (!cuda_library() || CUDA(cuInit)(0) != CUDA_SUCCESS ||
        CUDA(cuDevicePrimaryCtxRetain)(&context, 0) != CUDA_SUCCESS ||
        CUDA(cuCtxPushCurrent_v2)(context) != CUDA_SUCCESS) {
        std::fputs("there is no CUDA device\n", stderr);
        return EXIT_FAILURE;
    }
    start(argc, argv);
    for (const Check& each :
         {NAMED(messages_in_every_pairing), NAMED(a_synchronous_send_meets_a_claim),
          NAMED(regular_and_irregular_datatypes), NAMED(reductions_and_broadcasts)})
        run(each);
    if (std::getenv("WEFT_TEST_WINDOWS"))
        run(NAMED(a_window_on_the_device));
    finish();
}
