/* What keepalived, IPVS and Katran call things, for errors that point to our word. The table in
 * docs/coming-from.md has the same rows. */
#pragma once

/* Such as "forward: l2" for "DR"; nullptr if the word is not one of theirs. */
const char *our_word_for(const char *word);
