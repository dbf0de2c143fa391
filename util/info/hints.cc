#include "hints.h"

#include "cli/text.h"
#include "cli/units.h"

#include <algorithm>
#include <charconv>
#include <span>

namespace weft::info {
namespace {

using Named = std::pair<std::string_view, std::uint64_t>;

bool is_short_for(std::string_view word, std::string_view name)
{
    constexpr std::array prefixes{"",          "fi_",    "fi_ep_", "fi_thread_", "fi_progress_",
                                  "fi_order_", "fi_av_", "fi_mr_", "fi_rm_"};
    return std::ranges::any_of(prefixes, [&](const char* prefix) {
        return lower_case(name) == prefix + lower_case(word);
    });
}

// libfabric itself names the values, so that those of a later release work too.
struct ValueNames {
    enum class Form { number, one_of, flags };

    [[nodiscard]] std::uint64_t value_of(std::string_view word) const
    {
        const bool is_hex = word.starts_with("0x");
        std::uint64_t number = 0;
        const auto [end, error] =
            std::from_chars(word.begin() + (is_hex ? 2 : 0), word.end(), number, is_hex ? 16 : 10);
        if (error == std::errc{} && end == word.end() &&
            (form != Form::one_of || number <= INT32_MAX))
            return number;
        for (const auto& [name, value] : more_names)
            if (is_short_for(word, name))
                return value;
        if (form == Form::number)
            return parse_size(word, std::uint64_t{1} << 62);

        std::vector<std::string> names;
        for (std::uint64_t index = 0; index < 64; ++index) {
            const std::uint64_t value = form == Form::flags ? std::uint64_t{1} << index : index;
            const std::string name = fi_tostr(&value, type); // Enums are its low half.
            if (!name.starts_with("FI_"))
                continue;
            names.push_back(name);
            if (is_short_for(word, name))
                return value;
        }
        index_of(word, names);
        return 0;
    }

    [[nodiscard]] std::uint64_t parse(std::string text) const
    {
        if (form != Form::flags)
            return value_of(trimmed(text));
        std::ranges::replace(text, '|', ',');
        std::uint64_t flags = 0;
        for (const std::string_view word : split(text, ','))
            flags |= value_of(trimmed(word));
        return flags;
    }

    Form form = Form::number;
    fi_type type{};
    std::span<const Named> more_names{}; // that fi_tostr does not give
};

struct Field {
    std::string_view name;
    void (*set)(fi_info& hints, std::uint64_t value);
    ValueNames value_names{};
};

constexpr ValueNames flags_of(fi_type type)
{
    return {ValueNames::Form::flags, type};
}

constexpr ValueNames one_of(fi_type type)
{
    return {ValueNames::Form::one_of, type};
}

constexpr auto order_names =
    std::to_array<Named>({{"FI_ORDER_NONE", 0}, {"FI_ORDER_STRICT", 0x1ff}});
constexpr ValueNames orders{ValueNames::Form::flags, FI_TYPE_MSG_ORDER, order_names};
constexpr auto management_names =
    std::to_array<Named>({{"FI_RM_DISABLED", FI_RM_DISABLED}, {"FI_RM_ENABLED", FI_RM_ENABLED}});
constexpr ValueNames managements{ValueNames::Form::number, {}, management_names};

#define SET(path, value) hints.path = static_cast<decltype(hints.path)>(value)
#define FIELD(path) (#path), [](fi_info& hints, std::uint64_t value) { SET(path, value); }

const auto fields = std::to_array<Field>({
    {FIELD(caps), flags_of(FI_TYPE_CAPS)},
    {FIELD(mode), flags_of(FI_TYPE_MODE)},
    {FIELD(addr_format), one_of(FI_TYPE_ADDR_FORMAT)},
    {FIELD(ep_attr->type), one_of(FI_TYPE_EP_TYPE)},
    {FIELD(ep_attr->protocol), one_of(FI_TYPE_PROTOCOL)},
    {FIELD(ep_attr->max_msg_size)},
    {FIELD(ep_attr->max_order_raw_size)},
    {FIELD(ep_attr->max_order_war_size)},
    {FIELD(ep_attr->max_order_waw_size)},
    {FIELD(ep_attr->msg_prefix_size)},
    {FIELD(ep_attr->mem_tag_format)},
    {FIELD(ep_attr->tx_ctx_cnt)},
    {FIELD(ep_attr->rx_ctx_cnt)},
    {FIELD(tx_attr->caps), flags_of(FI_TYPE_CAPS)},
    {FIELD(tx_attr->op_flags), flags_of(FI_TYPE_OP_FLAGS)},
    {FIELD(tx_attr->msg_order), orders},
    {FIELD(tx_attr->comp_order), orders},
    {FIELD(tx_attr->inject_size)},
    {FIELD(tx_attr->size)},
    {FIELD(tx_attr->iov_limit)},
    {FIELD(tx_attr->rma_iov_limit)},
    {FIELD(tx_attr->tclass)},
    {FIELD(rx_attr->caps), flags_of(FI_TYPE_CAPS)},
    {FIELD(rx_attr->op_flags), flags_of(FI_TYPE_OP_FLAGS)},
    {FIELD(rx_attr->msg_order), orders},
    {FIELD(rx_attr->comp_order), orders},
    {FIELD(rx_attr->size)},
    {FIELD(rx_attr->iov_limit)},
    {FIELD(domain_attr->caps), flags_of(FI_TYPE_CAPS)},
    {FIELD(domain_attr->threading), one_of(FI_TYPE_THREADING)},
    {FIELD(domain_attr->control_progress), one_of(FI_TYPE_PROGRESS)},
    {FIELD(domain_attr->data_progress), one_of(FI_TYPE_PROGRESS)},
    {FIELD(domain_attr->av_type), one_of(FI_TYPE_AV_TYPE)},
    {FIELD(domain_attr->resource_mgmt), managements},
    {FIELD(domain_attr->mr_mode), flags_of(FI_TYPE_MR_MODE)},
    {FIELD(domain_attr->mr_key_size)},
    {FIELD(domain_attr->mr_iov_limit)},
    {FIELD(domain_attr->mr_cnt)},
    {FIELD(domain_attr->cq_data_size)},
    {FIELD(domain_attr->cq_cnt)},
    {FIELD(domain_attr->ep_cnt)},
    {FIELD(domain_attr->cntr_cnt)},
    {FIELD(domain_attr->max_ep_tx_ctx)},
    {FIELD(domain_attr->max_ep_rx_ctx)},
    {FIELD(domain_attr->max_err_data)},
});

#undef FIELD
#undef SET

// A name without its struct means the first that has it.
const Field& field_named(std::string_view typed)
{
    std::string name = lower_case(trimmed(typed));
    if (const std::size_t dot = name.find('.'); dot != std::string::npos)
        name = name.substr(0, dot) + "->" + name.substr(dot + 1);
    for (const Field& field : fields)
        if (field.name == name || field.name.ends_with("->" + name))
            return field;
    std::vector<std::string> names = hint_names();
    for (const Field& field : fields)
        names.emplace_back(split(field.name, '>').back());
    const std::optional<std::string> meant = nearest_to(name, names);
    throw Failure(Status::usage, '"' + std::string(typed) + "\" is no hint; " +
                                     (meant ? "did you mean " + *meant + '?' : "see --list-hints"));
}

Info hints_from(std::span<const std::string> assignments)
{
    Info hints = hints_for("weft");
    for (const std::string& assignment : assignments) {
        const std::size_t equals = assignment.find('=');
        if (equals == std::string::npos)
            throw Failure(Status::usage,
                          '"' + assignment + "\" has no value; give one as in caps=tagged,rma");
        const Field& field = field_named(assignment.substr(0, equals));
        field.set(*hints, field.value_names.parse(assignment.substr(equals + 1)));
    }
    return hints;
}

Finding judge_hints(const Plugin& plugin, const std::string& name,
                    std::span<const std::string> assignments)
{
    const Info hints = hints_from(assignments);
    // The capability needs this mode, and is also checked alone.
    if ((hints->caps & FI_HMEM) && hints->domain_attr->mr_mode == 0)
        hints->domain_attr->mr_mode = FI_MR_HMEM;
    std::string unmet = plugin.unmet_among(*hints);
    fi_info* found = nullptr;
    const int result = fi_getinfo(fi_version(), nullptr, nullptr, 0, hints.get(), &found);
    const Info owner(found);
    if (result != 0 && unmet.empty())
        unmet =
            "fi_getinfo finds nothing, through no fault of the hints; run weft_info without any";
    return {name, unmet.empty() ? Verdict::ok : Verdict::error, "", unmet};
}

} // namespace

std::vector<std::string> hint_names()
{
    std::vector<std::string> names;
    for (const Field& field : fields) {
        std::string& name = names.emplace_back(field.name);
        if (const std::size_t arrow = name.find("->"); arrow != std::string::npos)
            name = name.substr(0, arrow) + '.' + name.substr(arrow + 2); // which needs no quotes
    }
    return names;
}

void Hints::add(std::string_view assignment)
{
    assignments_.emplace_back(assignment);
    hints_from({&assignments_.back(), 1});
}

Section Hints::judge(const Plugin& plugin) const
{
    Section section{"hints", "Hints"};
    for (const std::string& assignment : assignments_)
        section.findings.push_back(judge_hints(plugin, assignment, {&assignment, 1}));
    if (assignments_.size() > 1 && !has_error({section}))
        section.findings.push_back(judge_hints(plugin, "all together", assignments_));
    return section;
}

} // namespace weft::info
