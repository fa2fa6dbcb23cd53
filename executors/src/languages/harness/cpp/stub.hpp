// Calls from the tests' process to the completion's. It follows calls.hpp, whose shapes of types it uses.
// Both programs have the starter's signature, so a message holds values and no types.
namespace temper {
template <class T> using Hashed = typename T::hasher;
template <class T, class = void> struct Item { using type = typename T::value_type; };
template <class T> struct Item<T, std::void_t<Map<T>>> { using type = std::pair<typename T::key_type, Map<T>>; };
template <class A> constexpr bool is_changeable = std::is_same_v<A, std::decay_t<A>&>;

template <class T> void send(const T& value);
template <class T> T receive();

template <class T, std::size_t... I> void send_tuple(const T& value, std::index_sequence<I...>) {
    (send(get<I>(value)), ...);
}

template <class T, std::size_t... I> T receive_tuple(std::index_sequence<I...>) {
    return T{receive<std::tuple_element_t<I, T>>()...};
}

template <class T> void send(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || is_integer<T>) {
        put(&value, sizeof value);
    } else if constexpr (has<Optional, T>) {
        send(value.has_value());
        if (value) send(*value);
    } else if constexpr (has<Tuple, T>) {
        send_tuple(value, std::make_index_sequence<std::tuple_size<T>::value>());
    } else {
        send<std::size_t>(value.size());
        if constexpr (has<Hashed, T>) send<std::size_t>(value.bucket_count());
        for (const typename T::value_type& item : value) send(item);
    }
}

template <class T> T receive() {
    if constexpr (std::is_same_v<T, bool>) {
        // Any other byte could be both true and false.
        return receive<char>() != 0;
    } else if constexpr (std::is_arithmetic_v<T> || is_integer<T>) {
        T value;
        take(&value, sizeof value);
        return value;
    } else if constexpr (has<Optional, T>) {
        return receive<bool>() ? T(receive<typename T::value_type>()) : T();
    } else if constexpr (has<Tuple, T>) {
        return receive_tuple<T>(std::make_index_sequence<std::tuple_size<T>::value>());
    } else {
        using Each = typename Item<T>::type;
        T items;
        auto size = receive<std::size_t>();
        if constexpr (has<Hashed, T>) {
            // With as many buckets, and filled from its end, a table has the order of the original.
            if (auto buckets = receive<std::size_t>(); buckets > 1) items.rehash(buckets);
            Each* all = new Each[size];
            for (std::size_t index = 0; index < size; index++) all[index] = receive<Each>();
            while (size--) items.insert(std::move(all[size]));
            delete[] all;
        } else {
            while (size--) items.insert(items.end(), receive<Each>());
        }
        return items;
    }
}

template <class A> void send_back(const std::decay_t<A>& argument) {
    if constexpr (is_changeable<A>) send(argument);
}

template <class A> void take_back(std::remove_reference_t<A>& argument) {
    if constexpr (is_changeable<A>) argument = receive<std::decay_t<A>>();
}

// The stub. The reply has the arguments that the completion could change, and then its result.
template <class R, class... A> R ask(std::remove_reference_t<A>&... arguments) {
    static_assert(!std::is_reference_v<R>);
    Turn turn;
    (send(arguments), ...);
    turn.wait();
    (take_back<A>(arguments), ...);
    if constexpr (!std::is_void_v<R>) return receive<std::remove_const_t<R>>();
}

template <class R, class... A> struct Server {
    static inline R (*function)(A...);

    // In braces, the arguments are received in order.
    Server(int, std::decay_t<A>... arguments) {
        if constexpr (std::is_void_v<R>) {
            function(arguments...);
            (send_back<A>(arguments), ...);
        } else {
            R result = function(arguments...);
            (send_back<A>(arguments), ...);
            send(result);
        }
    }
};

template <class R, class... A> void serve_with(R (*function)(A...)) {
    Server<R, A...>::function = function;
    serve([] { Server<R, A...>{0, receive<std::decay_t<A>>()...}; });
}
}  // namespace temper
