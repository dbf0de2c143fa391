#pragma once

#include "api/object.h"

namespace weft {

class Fabric : public Object<Fabric, fid_fabric> {
public:
    static int open(fi_fabric_attr* attributes, fid_fabric** fabric, void* context);

    void prepare_to_close() const;

private:
    explicit Fabric(void* context);
};

} // namespace weft
