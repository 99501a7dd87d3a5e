/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* xxhash.h includes this for static_assert, which is a keyword of C23. */
