// Random datatypes, against Open MPI's own packing.
#pragma once

#include "messages.h"

#include <random>

// All ranks draw the same. No type overlaps itself, so each can receive.
class RandomTypes {
public:
    explicit RandomTypes(unsigned seed) : random_(seed) {}

    int between(int least, int most)
    {
        return least + static_cast<int>(random_() % (most - least + 1));
    }

    MPI_Datatype next_type()
    {
        const std::array basics{MPI_BYTE, MPI_SHORT, MPI_DOUBLE, MPI_SHORT_INT};
        MPI_Datatype type;
        MPI_Type_dup(basics[between(0, 3)], &type);
        for (int depth = between(1, 3); depth > 0; --depth) {
            MPI_Datatype inner = type;
            type = around(inner);
            MPI_Type_free(&inner);
        }
        MPI_Type_commit(&type);
        return type;
    }

private:
    MPI_Datatype around(MPI_Datatype inner)
    {
        const int count = between(1, 12), block = between(1, 4), stride = block + between(0, 3);
        MPI_Aint lowest = 0, extent = 0;
        MPI_Type_get_extent(inner, &lowest, &extent);
        MPI_Datatype made = MPI_DATATYPE_NULL;
        switch (between(0, 5)) {
        case 0:
            MPI_Type_vector(count, block, stride, inner, &made);
            break;
        case 1:
            MPI_Type_vector(count, block, -stride, inner, &made);
            break;
        case 2: {
            const std::array sizes{count + 2, stride + 1}, parts{count, block}, starts{1, 1};
            MPI_Type_create_subarray(2, sizes.data(), parts.data(), starts.data(),
                                     between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &made);
            break;
        }
        case 3: {
            const std::array lengths{block, count}, starts{count + stride, 1};
            MPI_Type_indexed(2, lengths.data(), starts.data(), inner, &made);
            break;
        }
        case 4:
            MPI_Type_create_resized(inner, lowest, extent + 8 * block, &made);
            break;
        default: { // a transposed matrix
            MPI_Datatype column;
            MPI_Type_vector(count, 1, block, inner, &column);
            MPI_Type_create_hvector(block, 1, extent, column, &made);
            MPI_Type_free(&column);
        }
        }
        return made;
    }

    std::mt19937 random_;
};

// Memory for some elements of a type, whose first byte may lie below its base.
struct TypedMemory {
    TypedMemory(MPI_Datatype type, int count, int owner) : type(type), count(count)
    {
        MPI_Datatype all;
        MPI_Type_contiguous(count, type, &all);
        MPI_Aint span = 0;
        MPI_Type_get_true_extent(all, &lowest, &span);
        MPI_Type_size(all, &size);
        MPI_Type_free(&all);
        bytes = payload(owner, 0, static_cast<int>(span));
    }

    uint8_t* base() { return bytes.data() - lowest; }

    Bytes packed()
    {
        Bytes result(size);
        int position = 0;
        MPI_Pack(base(), count, type, result.data(), size, &position, MPI_COMM_SELF);
        return result;
    }

    void unpack(const Bytes& from, int elements)
    {
        int position = 0;
        MPI_Unpack(from.data(), length(from), &position, base(), elements, type, MPI_COMM_SELF);
    }

    MPI_Datatype type;
    int count;
    int size = 0;
    MPI_Aint lowest = 0;
    Bytes bytes;
};

inline void datatypes_move_as_they_pack(MPI_Comm comm)
{
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    RandomTypes types{23};
    for (int round = 0; round < (large ? 3000 : 150); ++round) {
        MPI_Datatype type = types.next_type();
        const int count = types.between(1, 4), room = types.between(1, 4);
        TypedMemory sent{type, count, rank}, received{type, room, -1}, expected = received;
        const Bytes incoming = TypedMemory{type, count, previous}.packed();
        expected.unpack(incoming, std::min(count, room));

        MPI_Request request;
        MPI_Isend(sent.base(), count, type, next, 0, comm, &request);
        MPI_Status status;
        int error = 0;
        if (round % 2 == 0) {
            error = MPI_Recv(received.base(), room, type, previous, 0, comm, &status);
        } else {
            MPI_Message message;
            MPI_Mprobe(previous, 0, comm, &message, MPI_STATUS_IGNORE);
            error = MPI_Mrecv(received.base(), room, type, &message, &status);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        int elements = 0;
        MPI_Get_count(&status, type, &elements);
        CHECK(class_of(error) == (count > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
        CHECK(elements == std::min(count, room) && received.bytes == expected.bytes);

        // The same type at the target of a put and a get.
        if (round % 5 == 0) {
            TypedMemory exposed{type, count, -1}, wanted = exposed;
            wanted.unpack(incoming, count);
            MPI_Win win;
            MPI_Win_create(exposed.bytes.data(), length(exposed.bytes), 1, MPI_INFO_NULL, comm,
                           &win);
            // A displacement cannot be negative, so the type itself moves.
            const MPI_Aint shift = -exposed.lowest;
            MPI_Datatype target;
            MPI_Type_create_hindexed(1, &count, &shift, type, &target);
            MPI_Type_commit(&target);
            Bytes fetched(sent.size);
            MPI_Win_fence(0, win);
            MPI_Put(sent.base(), count, type, next, 0, 1, target, win);
            MPI_Win_fence(0, win);
            MPI_Get(fetched.data(), sent.size, MPI_BYTE, next, 0, 1, target, win);
            MPI_Win_fence(0, win);
            MPI_Win_free(&win);
            MPI_Type_free(&target);
            CHECK(exposed.bytes == wanted.bytes && fetched == sent.packed());
        }
        MPI_Type_free(&type);
    }
}
