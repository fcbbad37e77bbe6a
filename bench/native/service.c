// service PORT: the HTTP service on 127.0.0.1 that steps call. It responds to {"n": N} with {"n": N + 1}, and to any
// other request with {"n": 1}. It is written in C to minimize its CPU usage, since it shares cores with the engine.
#include "common.h"

#include <sys/epoll.h>

enum { MAX_REQUEST_BYTES = 4096, BACKLOG = 4096, MAX_EVENTS = 256 };
typedef struct {
    int fd;
    size_t length;
    char buffer[MAX_REQUEST_BYTES + 1];
} Client;

// Returns whether the connection should stay open.
static int handle_request(Client *client) {
    ssize_t bytes_read = read(client->fd, client->buffer + client->length, MAX_REQUEST_BYTES - client->length);
    if (bytes_read <= 0) return 0;
    client->buffer[client->length += bytes_read] = 0;
    const char *headers_end = strstr(client->buffer, "\r\n\r\n"),
               *content_length = strcasestr(client->buffer, "\ncontent-length:");
    if (!headers_end || (content_length && (long)strlen(headers_end + 4) < atol(content_length + 16))) return 1;
    const char *colon = strchr(headers_end, ':');
    char body[32], response[160];
    int size = sprintf(body, "{\"n\":%ld}", (colon ? atol(colon + 1) : 0) + 1);
    size = sprintf(response, "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s", size,
                   body);
    client->length = 0;
    return send(client->fd, response, size, MSG_NOSIGNAL) == size;
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("usage: service PORT\n", stderr), 2;
    struct sockaddr_in address = build_loopback_address(atoi(argv[1]));
    int listener = socket(AF_INET, SOCK_STREAM, 0), epoll_fd = epoll_create1(0);
    CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, BACKLOG));
    CHECK(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.ptr = NULL}}));
    CHECK(puts("listening") >= 0 && !fflush(stdout));
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        for (int i = 0, ready_count = epoll_wait(epoll_fd, events, MAX_EVENTS, -1); i < ready_count; i++) {
            Client *client = events[i].data.ptr;
            if (!client) {
                CHECK((client = calloc(1, sizeof *client)) && (client->fd = accept(listener, NULL, NULL)) >= 0);
                CHECK(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, client->fd, &(struct epoll_event){EPOLLIN, {.ptr = client}}));
            } else if (!handle_request(client)) {
                close(client->fd);
                free(client);
            }
        }
    }
}
