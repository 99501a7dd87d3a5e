#include "gateway/exec.h"

void exec_fail_for_multi(struct redis_request *request, const struct part *part)
{
	struct upstream *upstream =
		client_find_upstream(request->client, UPSTREAM_BORROWED, part->node);

	if (upstream)
		upstream->tainted = true;
	request->login->may_transact = false;
	request_fail(request, LITERAL("-ERR the node refused MULTI, so the commands may have "
				      "run one by one\r\n"));
}

void exec_put_abort(struct buffer *out, struct text cause)
{
	struct text text = token_next(&cause).text;

	put_error(out, "%s%.*s",
		  text_starts(text, "EXECABORT ") ? ""
						  : "EXECABORT Transaction discarded because of: ",
		  (int)MIN(text.size, 512), text.data);
}
