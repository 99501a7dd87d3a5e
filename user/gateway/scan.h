/* SCAN: one primary after another, under one cursor. */
#pragma once

#include "gateway/catalog.h"

handler handle_scan;
