/* The text of --fault, and the choices that follow from it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "fault/dice.h"
#include "fault/words.h"

static struct fault_rules rules;
static char problem[FAULT_PROBLEM_SIZE];

TEST(each_form_is_read)
{
	assert_true(fault_rules_parse(
		&rules,
		"loss=0.1%,delay=1.5ms:3rd@ack,fail=ENOMEM:50%@ibv_reg_mr,duplicate=100%@cm,seed=7",
		problem));
	assert_true(rules.count == 4 && rules.seed == 7 && rules.rules[0].chance == ALWAYS / 1000);
	assert_true(rules.rules[1].delay == 1500000 && rules.rules[1].nth == 3 &&
		    rules.rules[1].target == TARGET_ACK);
	assert_true(rules.rules[2].err == ENOMEM && rules.rules[2].chance == ALWAYS / 2 &&
		    rules.rules[2].target == TARGET_REG_MR);
	assert_true(rules.rules[3].chance == ALWAYS && rules.rules[3].target == TARGET_CM);
}

TEST(a_bad_rule_is_named_with_the_valid_forms)
{
	static const char *const cases[][2] = {
		{ "lose=1%", "loss|reorder" },
		{ "loss", "loss|reorder" },
		{ "", "loss|reorder" },
		{ "loss=1", "such as 1%" },
		{ "loss=101%", "such as 1%" },
		{ "loss=0th", "3rd" },
		{ "loss=1.5th", "3rd" },
		{ "loss=-1%", "such as 1%" },
		{ "loss=1%@akc", "read-response" },
		{ "loss=1%@reg_mr", "cm-drep" },
		{ "delay=2", "2ms" },
		{ "delay=61s", "60s" },
		{ "delay=1ms:x", "after the colon" },
		{ "fail=ENOMEM", "req_notify_cq" },
		{ "fail=12@reg_mr", "errno" },
		{ "fail=EIO@ack", "a verb" },
		{ "seed=x", "seed=7" },
		{ "seed=99999999999999999999", "seed=7" },
	};
	char text[100], token[100];

	for (size_t i = 0; i < COUNT(cases); i++) {
		snprintf(text, sizeof(text), "corrupt=1%%,%s,seed=1", cases[i][0]);
		snprintf(token, sizeof(token), "'%s'", cases[i][0]);
		assert_false(fault_rules_parse(&rules, text, problem));
		if (!strstr(problem, token) || !strstr(problem, cases[i][1]))
			fail_msg("%s: %s", text, problem);
	}
}

/* Which of 64 sends are lost, while `noise` ACKs come between each two. */
static uint64_t losses(const char *text, int noise)
{
	struct dice dice = { 0 };
	uint64_t lost = 0;

	assert_true(fault_rules_parse(&rules, text, problem));
	for (int i = 0; i < 64; i++) {
		lost |= (uint64_t)dice_throw(&dice, &rules, TARGET_SEND).actions << i;
		for (int ack = 0; ack < noise; ack++)
			dice_throw(&dice, &rules, TARGET_ACK);
	}
	return lost;
}

TEST(a_seed_makes_the_same_choices_whatever_other_traffic_does)
{
	assert_int_equal(losses("loss=50%,seed=7", 0), losses("loss=50%,seed=7", 3));
	assert_int_not_equal(losses("loss=50%,seed=7", 0), losses("loss=50%,seed=8", 0));
	assert_int_equal(losses("loss=3rd@send", 2), 4);
	assert_int_equal(losses("loss=100%@cm", 2), 0);
}

TEST(a_share_is_kept)
{
	struct dice dice = { 0 };
	int lost = 0;

	assert_true(fault_rules_parse(&rules, "loss=2.5%,seed=1", problem));
	for (int i = 0; i < 100000; i++)
		lost += dice_throw(&dice, &rules, TARGET_WRITE).actions;
	assert_in_range(lost, 2300, 2700);
}

TEST(rules_and_shapes_print_as_they_are_read)
{
	static const char all[] =
		"loss=0.1%,reorder=100%@ack,duplicate=11th,corrupt=22nd@cm-req,delay=1.5ms:3rd@write,"
		"delay=60s:0.000001%,hold=0.5us,fail=ENOMEM:33.3%@reg_mr,fail=EIO@poll_cq,seed=7";
	static const char shaped[] = "rate=2.5g,delay=20us,loss=5%";
	struct link_shape shape = { 0 };
	char text[300];
	FILE *to = fmemopen(text, sizeof(text), "w");

	assert_true(fault_rules_parse(&rules, all, problem) &&
		    link_shape_parse(&shape, shaped, problem));
	fault_rules_print(to, &rules);
	fputc('\0', to);
	link_shape_print(to, &shape);
	fclose(to);
	assert_string_equal(text, all);
	assert_string_equal(text + sizeof(all), shaped);
}
