/* Addresses that the host holds on lo or on a VRF's device, which is that VRF's loopback, and never
 * picks as a source by itself. */
#pragma once

#include "base/endpoint.h"

enum { LOOPBACK_INDEX = 1 };

/* Holding one that is there, or releasing one that is not, is no error. */
bool loopback_hold(int link, const struct address *address, GError **error);
bool loopback_release(int link, const struct address *address, GError **error);
