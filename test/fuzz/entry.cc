// libFuzzer's way into a target.
#include <cstdio>
#include <cstdlib>

#include "fuzz/target.h"

// Writes the seeds into the folder WEFT_FUZZ_CORPUS, before libFuzzer reads that.
extern "C" int LLVMFuzzerInitialize(int*, char***)
{
    const char* folder = std::getenv("WEFT_FUZZ_CORPUS");
    if (!folder)
        return 0;
    unsigned number = 0;
    for (const weft::fuzz::ByteVector& seed : weft::fuzz::seeds()) {
        std::FILE* file = std::fopen(weft::concat(folder, "/seed-", number++).c_str(), "wb");
        CHECK(file);
        const std::size_t written = std::fwrite(seed.data(), 1, seed.size(), file);
        CHECK(std::fclose(file) == 0 && written == seed.size());
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size)
{
    weft::fuzz::try_input(weft::fuzz::Input{{data, size}});
    return 0;
}
