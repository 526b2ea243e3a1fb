/* Requests on the RDMA netlink socket. It must run in a network namespace of its own. */
#include "fuzz.h"
#include "netlink/commands.h"
#include "netlink/request.h"

#define AS_IT_IS 0x80
#define DUMP 0x40

static void answer(const char *bytes, size_t size)
{
	for (size_t offset = 0; offset < size;) {
		struct reply reply = { 0 };
		size_t step = commands_answer(bytes + offset, size - offset, &reply), checked = 0;

		require(step && step <= size - offset);
		while (checked < reply.size) {
			const struct nlmsghdr *message = (void *)(reply.bytes + checked);

			require(message->nlmsg_len >= NLMSG_HDRLEN &&
				message->nlmsg_len <= MESSAGE_LIMIT);
			checked += message->nlmsg_len;
		}
		require(checked == reply.size);
		free(reply.bytes);
		offset += step;
	}
}

/* A request with a good header, and an attribute of 4 bytes for each type and value in the record.
 */
static void answer_well_formed(const struct record *record)
{
	struct {
		struct nlmsghdr header;
		struct {
			struct nlattr header;
			uint32_t value;
		} attributes[8];
	} request;
	size_t count = MIN(record->size / 2, ARRAY_SIZE(request.attributes));

	request.header =
		(struct nlmsghdr){ (uint32_t)(NLMSG_HDRLEN + 8 * count),
				   RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, record->kind % 32),
				   NLM_F_REQUEST | (record->kind & DUMP ? NLM_F_DUMP : 0) };
	for (size_t i = 0; i < count; i++) {
		request.attributes[i].header = (struct nlattr){ 8, record->bytes[2 * i] };
		request.attributes[i].value = record->bytes[2 * i + 1];
	}
	answer((const char *)&request, request.header.nlmsg_len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	require(getenv("URNIC_ISOLATED"));
	for (struct record record = { 0 }; next_record(&data, &size, &record);) {
		if (record.kind & AS_IT_IS)
			answer((const char *)record.bytes, record.size);
		else
			answer_well_formed(&record);
	}
	return 0;
}
