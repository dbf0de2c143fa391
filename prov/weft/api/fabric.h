#pragma once

#include "api/object.h"

namespace weft {

class Fabric : public Object<Fabric, fid_fabric> {
public:
    Fabric(fi_ops_fabric& table, void (*on_close)(const Fabric&), void* context)
        : Object(FI_CLASS_FABRIC, context), on_close_(on_close)
    {
        ops = &table;
    }

    void prepare_to_close() const { on_close_(*this); }

private:
    void (*on_close_)(const Fabric&);
};

} // namespace weft
