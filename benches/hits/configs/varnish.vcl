vcl 4.1;

backend origin {
    .host = "127.0.0.1";
    .port = "@origin_port";
}

# Each step returns early: the built-in rules refuse to cache anything with Authorization.
sub vcl_recv {
    unset req.http.X-Forwarded-For;
    return (hash);
}

sub vcl_hash {
    hash_data(req.http.Authorization);
    hash_data(req.url);
    return (lookup);
}

sub vcl_backend_response {
    set beresp.ttl = 1h;
    # armcache does not replay these, so a peer should not pay to send them.
    unset beresp.http.Pragma;
    unset beresp.http.Expires;
    unset beresp.http.x-ms-request-id;
    unset beresp.http.x-ms-correlation-request-id;
    unset beresp.http.x-ms-ratelimit-remaining-subscription-reads;
    unset beresp.http.x-ms-ratelimit-remaining-subscription-global-reads;
    return (deliver);
}

sub vcl_deliver {
    unset resp.http.Via;
    unset resp.http.X-Varnish;
    return (deliver);
}
