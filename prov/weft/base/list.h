// An intrusive doubly linked list. It owns nothing and never allocates.
#pragma once

namespace weft {

// A type derives from one hook for each list that it can be in; `Tag` tells them apart.
template <class Tag = void>
struct ListHook {
    ListHook* next;
    ListHook* previous;
};

template <class T, class Tag = void>
class List {
    using Hook = ListHook<Tag>;

public:
    List() { ends_.next = ends_.previous = &ends_; }
    List(const List&) = delete;
    List& operator=(const List&) = delete;

    bool empty() const { return ends_.next == &ends_; }

    // Of a list that is not empty.
    T& first() const { return *static_cast<T*>(ends_.next); }

    // These four give null past either end.
    T* front() const { return item_at(ends_.next); }
    T* back() const { return item_at(ends_.previous); }
    T* after(const T& item) const { return item_at(item.Hook::next); }
    T* before(const T& item) const { return item_at(item.Hook::previous); }

    // For an item whose hook started out zeroed.
    static bool is_listed(const T& item) { return item.Hook::next != nullptr; }

    void push_back(T& item)
    {
        Hook& hook = item;
        hook.next = &ends_;
        hook.previous = ends_.previous;
        ends_.previous->next = &hook;
        ends_.previous = &hook;
    }

    void push_front(T& item)
    {
        Hook& hook = item;
        hook.previous = &ends_;
        hook.next = ends_.next;
        ends_.next->previous = &hook;
        ends_.next = &hook;
    }

    static void remove(T& item)
    {
        Hook& hook = item;
        hook.previous->next = hook.next;
        hook.next->previous = hook.previous;
        hook.next = nullptr;
    }

    // These two leave an item alone that is listed, or unlisted, already.
    void include(T& item)
    {
        if (!is_listed(item))
            push_back(item);
    }
    static void exclude(T& item)
    {
        if (is_listed(item))
            remove(item);
    }

    // `visit` may remove the item that it is given, and no other.
    template <class Visit>
    void for_each(Visit visit) const
    {
        for (T* item = front(); item;) {
            T* following = after(*item);
            visit(*item);
            item = following;
        }
    }

    // The first that matches, or null.
    T* find_if(const auto& matches) const
    {
        T* item = front();
        while (item && !matches(*item))
            item = after(*item);
        return item;
    }

private:
    T* item_at(Hook* hook) const { return hook == &ends_ ? nullptr : static_cast<T*>(hook); }

    Hook ends_;
};

} // namespace weft
