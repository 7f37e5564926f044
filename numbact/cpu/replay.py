"""The fast path, in compiled code: find a call's plan, allocate its results, and run its loops.

In Python these steps would cost more than a thousand elements do.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

from numbact.codegen import internals
from numbact.codegen.control import Local, as_long_as, block, each, when
from numbact.codegen.memory import Pointer, call_address, on_stack, size_of
from numbact.codegen.symbolic import I8, I64, Value, minimum, select
from numbact.cpu.allocator import allocating_with
from numbact.cpu.loop import BAD_PARAMETER, NO_MEMORY, OK, RAISED, Word
from numbact.cpu.plan_keys import Key, Known
from numbact.cpu.python_api import ArrayObject, api, gil_released, new_reference
from numbact.cpu.scheduler import Work, share_out

# Letting other threads in costs as much as a few hundred elements.
_LONGEST_WITH_GIL = 2048


class Context(NamedTuple, Generic[Word]):
    """Addresses that differ between processes, and so must stay out of cached code."""

    plans: Word  # a dict from a key to a tuple, which starts with the address of a `Program`
    known: Word
    queue: Word
    recruit: Word
    new_from_descr: Word
    array_return: Word
    handler: Word  # these three are for `allocating_with`
    default_handler: Word
    set_handler: Word


class Program(NamedTuple, Generic[Word]):
    """A plan. Each count has the address of so many records after it."""

    allocation_count: Word
    allocations: Word
    launch_count: Word
    launches: Word
    result_count: Word
    results: Word  # slots
    is_single: Word  # the result is returned as it is, and not in a tuple


class Allocation(NamedTuple, Generic[Word]):
    dtype: Word
    rank: Word
    shape: Word
    strides: Word
    itemsize: Word


class Launch(NamedTuple, Generic[Word]):
    loop: Word
    constants: Word
    steps: Word
    grain: Word  # the least steps worth a thread
    unit: Word  # the elements of a step
    longest: Word  # compiled code cannot be interrupted, so Python runs again after so many steps
    operand_count: Word
    operands: Word  # a slot and an offset for each


def replay(context_object: Value, given: Value, given_count: Value) -> Value:
    """A C function for Python: `replay(operation, argument kinds, arguments[, plan])`.

    It gives None if it has no plan, or if an array parameter breaks its rule, and has then written
    nothing. A plan that it is given is run, and is kept too unless the operation is None.
    """
    context: Context[Value] = Pointer(api("PyLong_AsLongLong", context_object)).read(Context)
    known: Known[Value] = Pointer(context.known).read(Known)
    operation, kinds, arguments = (Pointer(given)[number] for number in range(3))
    count = api("PyTuple_Size", arguments)
    objects = on_stack(count)
    for position in each(0, count):
        objects[position] = api("PyTuple_GetItem", arguments, position)
    letters = Pointer(api("PyBytes_AsString", kinds), I8)
    key = Key(Pointer(context.known), operation, letters, objects, count)

    plan, result, status = Local(0), Local(0), Local(BAD_PARAMETER)
    with block() as leave_if:
        leave_if(~key.is_valid.get())
        name = key.as_bytes()
        status.set(select(name == 0, RAISED, status.get()))
        leave_if(name == 0)
        with when(given_count == 3):
            plan.set(api("PyDict_GetItem", context.plans, name))
        with when(given_count > 3):
            plan.set(Pointer(given)[3])
            with when(operation != known.none):
                # Only memory can be lacking, and the plan serves this call without being kept.
                api("PyDict_SetItem", context.plans, name, plan.get())
                api("PyErr_Clear")
        api("Py_DecRef", name)
        leave_if(plan.get() == 0)
        new_reference(plan.get())  # another thread may empty the dict meanwhile
        address = api("PyLong_AsLongLong", api("PyTuple_GetItem", plan.get(), 0))
        program: Program[Value] = Pointer(address).read(Program)
        _run(context, known, program, key, objects, count, status, result)
        api("Py_DecRef", plan.get())
    with when(status.get() == BAD_PARAMETER):
        result.set(new_reference(known.none))
    with when(status.get() == NO_MEMORY):
        api("PyErr_NoMemory")
    return result.get()


def _run(
    context: Context[Value],
    known: Known[Value],
    program: Program[Value],
    key: Key,
    arguments: Pointer,
    count: Value,
    status: Local,
    result: Local,
) -> None:
    slots = count + program.allocation_count
    objects, addresses, filled = on_stack(slots), on_stack(slots), Local(count)
    for slot in each(0, count):
        objects[slot], addresses[slot] = arguments[slot], key.addresses[slot]
    status.set(OK)
    with allocating_with(context.handler, context.default_handler, context.set_handler) as prepare:
        for _ in as_long_as(lambda: (filled.get() < slots) & (status.get() == OK)):
            record = Pointer(program.allocations) + (filled.get() - count) * size_of(Allocation)
            array = _allocate(context, known, record.read(Allocation), key, prepare)
            status.set(select(array == 0, RAISED, OK))
            with when(array != 0):
                objects[filled.get()], addresses[filled.get()] = array, ArrayObject(array).data
                filled.add(1)

    # An array can be two operands, as its halves or as an input and a result.
    pointers = on_stack(2 * slots)
    for number in each(0, program.launch_count):
        launch: Launch[Value] = (Pointer(program.launches) + number * size_of(Launch)).read(Launch)
        with when(status.get() == OK):
            for operand in each(0, launch.operand_count):
                place = Pointer(launch.operands) + 2 * operand
                pointers[operand] = addresses[place[0]] + place[1]
            # A flat call has more than one element, so a single step is for its numbers alone.
            is_open = (key.flat_order.get() != 0) & (launch.steps > 1)
            steps = select(is_open, key.size.get(), launch.steps)
            _launch(context, launch._replace(steps=steps), pointers, status)

    with when(status.get() == OK):
        _collect(context, program, objects, count, result)
    for slot in each(count, filled.get()):
        api("Py_DecRef", objects[slot])


def _allocate(
    context: Context[Value],
    known: Known[Value],
    planned: Allocation[Value],
    key: Key,
    prepare: Callable[[Value], None],
) -> Value:
    order, shape, strides = key.flat_order.get(), Local(planned.shape), Local(planned.strides)
    with when(order != 0):
        shape.set(ArrayObject(key.first_array.get()).shape.address)
        strides.set(0)
    is_fortran = (order == internals.F_CONTIGUOUS).to(I64)
    layout = planned.rank, shape.get(), strides.get()
    dtype = new_reference(planned.dtype)  # which NumPy takes over
    size = Local(planned.itemsize)
    for axis in each(0, planned.rank):
        size.set(size.get() * Pointer(shape.get())[axis])
    prepare(size.get())
    return call_address(context.new_from_descr, known.array_type, dtype, *layout, 0, is_fortran, 0)


def _launch(
    context: Context[Value], launch: Launch[Value], pointers: Pointer, status: Local
) -> None:
    start = Local(0)
    for _ in as_long_as(lambda: (start.get() < launch.steps) & (status.get() == OK)):
        threads = Local(1)
        with when(launch.steps >= 2 * launch.grain):
            threads.set(_call_python(context.recruit, launch.steps // launch.grain))
        status.set(select(threads.get() == 0, RAISED, OK))
        stop = minimum(start.get() + launch.longest, launch.steps)
        work = Work(launch.loop, start.get(), stop, pointers.address, launch.constants)
        is_long = (launch.steps * launch.unit > _LONGEST_WITH_GIL) | (threads.get() > 1)
        with when(status.get() == OK), gil_released(is_long):
            status.set(share_out(Pointer(context.queue), work, threads.get(), launch.grain))
        start.set(stop)


def _call_python(function: Value, number: Value) -> Value:
    """A function from an integer to a positive one. 0 means that it has raised."""
    argument, answer = api("PyLong_FromLongLong", number), Local(0)
    with when(argument != 0):
        returned = api("PyObject_CallOneArg", function, argument)
        api("Py_DecRef", argument)
        with when(returned != 0):
            answer.set(api("PyLong_AsLongLong", returned))
            api("Py_DecRef", returned)
    return answer.get()


def _collect(
    context: Context[Value], program: Program[Value], objects: Pointer, count: Value, result: Local
) -> None:
    """A fresh array without axes becomes a scalar."""
    is_single = program.is_single != 0
    with when(~is_single):
        result.set(api("PyTuple_New", program.result_count))
    for number in each(0, select(is_single | (result.get() != 0), program.result_count, 0)):
        slot = Pointer(program.results)[number]
        item = Local(new_reference(objects[slot]))
        with when(slot >= count):
            item.set(call_address(context.array_return, item.get()))
        with when(is_single):
            result.set(item.get())
        with when(~is_single):
            api("PyTuple_SetItem", result.get(), number, item.get())
