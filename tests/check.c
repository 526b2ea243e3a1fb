/* The main() of every test program. An argument such as 'send_*' picks tests by name. */
#include "check.h"

static struct CMUnitTest tests[256];
static size_t count;
const char *current_test;

void register_test(const char *name, CMUnitTestFunction function)
{
	tests[count++] = (struct CMUnitTest){ name, function, before_each, after_each, NULL };
}

int main(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) != 0;
}
