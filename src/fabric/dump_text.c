/* Undoes what editors, terminals and mail do to plain text. */
#include "fabric/dump_text.h"

#include <string.h>

#define BYTE_ORDER_MARKS "\xef\xbb\xbf\xfe\xff"

/* Zeros are dropped, which makes text of UTF-16. Returns -1 at the end. */
static int peek(struct dump_text *text)
{
	while (text->at < text->end && !*text->at)
		text->at++;
	return text->at < text->end ? (unsigned char)*text->at : -1;
}

static void take_raw(struct dump_text *text, char line[DUMP_LINE_SIZE])
{
	size_t length = 0;
	int byte;

	for (; (byte = peek(text)) >= 0 && byte != '\n' && byte != '\r'; text->at++)
		if (length < DUMP_LINE_SIZE - 1)
			line[length++] = (char)byte;
	line[length] = '\0';
	/* A terminal's log may have several CRs before its LF. */
	for (; peek(text) == '\r'; text->at++)
		;
	text->at += peek(text) == '\n';
}

/* Returns how many bytes stand for `*plain`, which is 0 if they stand for nothing. */
static size_t translate(const char *from, char *plain)
{
	static const struct {
		const char *written;
		char meant;
	} forms[] = { { "\xc2\xa0", ' ' }, { "\xe2\x80\x9c", '"' }, { "\xe2\x80\x9d", '"' },
		      { "&quot;", '"' },   { "&nbsp;", ' ' },	    { "&gt;", '>' },
		      { "<br>", ' ' },	   { "<p>", ' ' },	    { "\t", ' ' } };

	/* A terminal's colours. */
	if (from[0] == '\033' && from[1] == '[') {
		size_t length = 2 + strspn(from + 2, "0123456789;?");

		*plain = '\0';
		return length + !!from[length];
	}
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		if (*from == *forms[i].written &&
		    !strncmp(from, forms[i].written, strlen(forms[i].written))) {
			*plain = forms[i].meant;
			return strlen(forms[i].written);
		}
	}
	*plain = *from;
	return 1;
}

bool dump_text_next(struct dump_text *text, char line[DUMP_LINE_SIZE])
{
	char *to = line;

	if (peek(text) < 0)
		return false;
	take_raw(text, line);
	for (const char *from = line + (text->line++ ? 0 : strspn(line, BYTE_ORDER_MARKS));
	     *from;) {
		char plain;

		from += translate(from, &plain);
		if (plain && (to > line || !strchr(" >|", plain)))
			*to++ = plain;
	}
	while (to > line && to[-1] == ' ')
		to--;
	*to = '\0';
	return true;
}
