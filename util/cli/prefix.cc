#include "prefix.h"

#include <dlfcn.h>
#include <unistd.h>

namespace weft {

namespace files = std::filesystem;

files::path folder_of_this_program()
{
    std::error_code ignored;
    return files::read_symlink("/proc/self/exe", ignored).parent_path();
}

files::path library_of(const void* symbol)
{
    Dl_info place{};
    std::error_code ignored;
    return dladdr(symbol, &place) != 0 ? files::weakly_canonical(place.dli_fname, ignored) : "";
}

bool has_plugin(const files::path& folder)
{
    return access((folder / plugin_name).c_str(), F_OK) == 0;
}

std::optional<files::path> own_plugin_folder()
{
    const files::path programs = folder_of_this_program();
    const files::path prefix = programs.parent_path();
    const files::path configured = WEFT_PLUGIN_FOLDER;
    // "make install" can be given other folders than configure was, as by "make deb".
    const files::path multiarch =
        library_of(dlsym(RTLD_DEFAULT, "gnu_get_libc_version")).parent_path().filename();
    for (const files::path& folder :
         {prefix / "prov/weft/.libs", programs / configured.lexically_relative(WEFT_PROGRAM_FOLDER),
          prefix / "lib" / multiarch / "libfabric", prefix / "lib/libfabric",
          prefix / "lib64/libfabric", configured})
        if (has_plugin(folder))
            return folder.lexically_normal();
    return std::nullopt;
}

} // namespace weft
