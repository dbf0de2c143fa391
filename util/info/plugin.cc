#include "plugin.h"

#include "cli/prefix.h"
#include "cli/text.h"

#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace weft::info {
namespace {

namespace files = std::filesystem;

files::path libfabric_path()
{
    return library_of(dlsym(RTLD_DEFAULT, "fi_version"));
}

// One of libfabric's own, from the environment or from libfabric.conf.
std::string libfabric_setting(const char* name)
{
    char* value = nullptr;
    return fi_param_get(nullptr, name, static_cast<void*>(&value)) == 0 ? value : "";
}

std::optional<files::path> folder_with_plugin()
{
    const files::path usual = libfabric_path().parent_path() / "libfabric";
    if (std::optional<files::path> own = own_plugin_folder())
        return own;
    return has_plugin(usual) ? std::optional(usual) : std::nullopt;
}

Finding explain_absence()
{
    const std::string path = libfabric_setting("provider_path");
    const std::string searched =
        path.empty() ? (libfabric_path().parent_path() / "libfabric").native() : path;
    Finding finding{"plugin", Verdict::error};
    const std::vector<std::string_view> folders = split(searched, ':');
    for (const std::string_view folder : folders) {
        if (!has_plugin(folder))
            continue;
        const files::path file = files::path(folder) / plugin_name;
        const bool loads = dlopen(file.c_str(), RTLD_NOW) != nullptr;
        if (loads && folder != folders.front()) {
            finding.reason = file.native() + " is not in the first folder of FI_PROVIDER_PATH, " +
                             "the only one in which Intel MPI's libfabric looks";
            finding.fix =
                "start the job with weft_run, or export FI_PROVIDER_PATH=" + shell_word(folder) +
                ":$FI_PROVIDER_PATH";
            return finding;
        }
        finding.reason = loads
                             ? file.native() + " is of another release, or libfabric has refused it"
                             : dlerror();
        finding.fix = "build and install weft again on this host; FI_LOG_LEVEL=debug shows what "
                      "libfabric tries";
        return finding;
    }
    finding.reason = "libfabric finds no " + std::string(plugin_name) + " in " + searched +
                     (path.empty() ? "" : " (FI_PROVIDER_PATH)");
    const files::path parent = files::path(path).parent_path(); // as if it named the file itself
    const std::optional<files::path> folder =
        !parent.empty() && has_plugin(parent) ? parent : folder_with_plugin();
    finding.fix =
        folder ? "export FI_PROVIDER_PATH=" + shell_word(folder->native())
               : "install weft, and set FI_PROVIDER_PATH to the folder that holds the plugin";
    return finding;
}

Finding judge_selection()
{
    const std::string value = libfabric_setting("provider");
    if (value.empty())
        return {"FI_PROVIDER", Verdict::warning, "not set",
                "MPI jobs use weft only if they name it",
                "start them with weft_run, or export FI_PROVIDER=weft"};
    const bool excludes = value.starts_with('^');
    const std::string names = lower_case(value.substr(excludes ? 1 : 0));
    if ((std::ranges::count(split(names, ','), "weft") > 0) == excludes)
        return {"FI_PROVIDER", Verdict::error, value,
                value.find_first_of(" \t'\"") == std::string::npos
                    ? "it hides weft"
                    : "it hides weft, since libfabric takes spaces and quotes as part of a name",
                "export FI_PROVIDER=weft"};
    return {"FI_PROVIDER", Verdict::ok, value};
}

// Of the interfaces that have an address.
std::vector<std::string> usable_names_in(const Section& section)
{
    std::vector<std::string> names;
    for (const Finding& finding : section.findings)
        if (finding.verdict != Verdict::error && !finding.value.empty())
            names.push_back(finding.name);
    return names;
}

} // namespace

Plugin::Plugin()
{
    std::string name = "weft";
    fi_fabric_attr attributes{};
    attributes.name = attributes.prov_name = name.data();
    attributes.api_version = FI_VERSION(1, 17);
    fid_fabric* fabric = nullptr;
    if (fi_fabric(&attributes, &fabric, nullptr) != 0)
        return;
    fabric_.reset(fabric);
    if (fi_open_ops(&fabric->fid, FI_WEFT_SURVEY_1, 0, reinterpret_cast<void**>(&survey_),
                    nullptr) != 0)
        return;

    const auto keep = [](const fi_weft_finding* found, void* self) {
        constexpr std::array verdicts{Verdict::ok, Verdict::left_out, Verdict::error};
        Finding finding{found->name, verdicts[found->verdict], found->value, found->reason};
        if (found->subject == FI_WEFT_SETTING)
            finding.details = {{"default", found->default_value}, {"meaning", found->meaning}};
        static_cast<Plugin*>(self)->findings_.emplace_back(found->subject, finding);
    };
    check(survey_->list(keep, this), "survey this host");
}

Section Plugin::describe() const
{
    Section section{"libfabric", "libfabric"};
    section.findings = {{"library", Verdict::ok, libfabric_path().native(),
                         "version " + running_libfabric_version()},
                        is_found() ? Finding{"plugin", Verdict::ok, library_of(survey_).native()}
                                   : explain_absence(),
                        judge_selection()};
    return section;
}

Section Plugin::list(Section section, fi_weft_subject subject) const
{
    for (const auto& [its_subject, finding] : findings_)
        if (its_subject == subject)
            section.findings.push_back(finding);
    return section;
}

Section Plugin::interfaces() const
{
    Section section = list({"interfaces", "Interfaces, best first"}, FI_WEFT_INTERFACE);
    const std::vector<std::string> known = usable_names_in(section);
    for (Finding& finding : section.findings) {
        const std::optional<std::string> meant = nearest_to(finding.name, known);
        if (finding.verdict == Verdict::error && meant && meant != finding.name)
            finding.fix = "did you mean " + *meant + '?';
    }
    return section;
}

Section Plugin::settings() const
{
    Section section = list({"settings", "Settings"}, FI_WEFT_SETTING);
    constexpr std::string_view prefix = "FI_WEFT_";
    std::vector<std::string> known;
    known.reserve(section.findings.size());
    for (Finding& finding : section.findings) {
        if (!finding.name.starts_with(prefix)) // It is a fault in libfabric.conf.
            continue;
        known.push_back(finding.name.substr(prefix.size()));
        if (finding.name == "FI_WEFT_KEY" && finding.reason.ends_with("libfabric.conf") &&
            !finding.value.starts_with("file:")) {
            finding.verdict = Verdict::warning;
            finding.reason += ", whose lines libfabric 1.18 and later log at FI_LOG_LEVEL=info";
            finding.fix = "put the key in a file of its own, and write FI_WEFT_KEY=file:PATH";
        }
    }

    for (char** entry = environ; *entry; ++entry) {
        const std::string name(split(*entry, '=').front());
        const std::size_t weft = lower_case(name).find("weft_");
        if (weft > prefix.size() || std::ranges::count(section.findings, name, &Finding::name) > 0)
            continue;
        // Other variables may start with WEFT_, so those count only if they come close.
        const std::optional<std::string> meant = nearest_to(name.substr(weft + 5), known);
        if (meant || name.starts_with(prefix)) // Its value may be a key, and is not shown.
            section.findings.push_back(
                {name, Verdict::warning, "", "weft has no such setting, and ignores it",
                 meant ? "did you mean " + std::string(prefix) + *meant + '?' : ""});
    }
    return section;
}

std::string Plugin::unmet_among(const fi_info& hints) const
{
    std::array<char, 2048> text{};
    survey_->check_hints(&hints, text.data(), text.size());
    return text.data();
}

} // namespace weft::info
